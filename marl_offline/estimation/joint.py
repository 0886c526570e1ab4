"""A team's log as that of one central agent, who sees everything and takes the joint action."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from marl_offline.algorithms import Algorithm, AlgorithmConfig
from marl_offline.data.batching.sampling import Sampler, Windows
from marl_offline.data.batching.scaling import Scaling, unsquash
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.spaces import Array, Box
from marl_offline.data.team import Team
from marl_offline.training.engines import default_engine
from marl_offline.training.learner import Learner
from marl_offline.training.loop import Loop

MAX_FEATURES = 512
ROWS_AT_ONCE = 1024  # in a pass over the data
CLOCK = 2  # columns after the features, which tell the steps that are left


class JointLog(Sampler):
    """Samples transitions. The step number is observed, so a time-out ends the return."""

    def __init__(self, source: Dataset) -> None:
        self.source, self.horizon = source, int(source.lengths.max())
        self.team_scaling = Scaling.of_inputs(source, source.team.weight_sets("independent"))
        self.episode = torch.from_numpy(np.repeat(np.arange(source.episodes), source.lengths + 1))
        self.starts = torch.from_numpy(source.first_rows)
        self.time = torch.from_numpy(source.elapsed()).long()
        self.finished = (source.endings != Ending.CUT) | (source.lengths == self.horizon)

        left = (self.horizon - self.time).clamp(min=1)
        clock = torch.stack([2 - 4 * left / self.horizon, 2 / left], 1)
        seen, actions = torch.cat([self._features(), clock], 1), self.vectors(source.actions)
        data = build_dataset(
            Team.unnamed([(Box(shape=seen.shape[1:]), Box(shape=actions.shape[1:]))]),
            lengths=source.lengths,
            endings=np.where(self.finished, Ending.TERMINAL, Ending.CUT),
            observations=seen.numpy()[:, None],
            actions=actions.numpy()[:, None],
            rewards=source.rewards.mean(1, keepdims=True),
            present=source.present.max(1, keepdims=True),
        )
        windows = Windows(1, 1, 0, discount=1, team_reward=True, last_action=False)
        super().__init__(data, Scaling(data.team, 0, standardise=False), windows)

    def vectors(self, actions: Array) -> Tensor:
        """`[row, agent × slot]` joint actions, one-hot or in [-1, 1], from stored ones."""
        vectors = self.team_scaling.as_vector(torch.tensor(actions))
        return (vectors * torch.tensor(self.source.present[..., None])).flatten(1)

    def observations(self, features: Tensor) -> Array:
        """`[row, agent, width]` raw observations, from features that were not projected."""
        affine = self.team_scaling.observation
        return (
            unsquash(features[:, self.observation_columns]) * affine.scale + affine.shift
        ).numpy()

    def fit(self, algorithm: type[Algorithm], config: AlgorithmConfig, seed: int) -> Algorithm:
        """The batches depend on the seed alone, however many networks there are."""
        self.windows = replace(self.windows, count=config.window_count())
        torch.default_generator.manual_seed(seed)
        learner = Learner(algorithm, config, self)
        torch.default_generator.manual_seed(seed + 1)
        with torch.enable_grad():
            engine = default_engine(self.device, config.steps)
            Loop(learner, engine, or_eager=True).run_until(config.steps)
        return learner.algorithm.requires_grad_(False)

    def _features(self) -> Tensor:
        """The state, all observations and who is present, with repeated columns only once."""
        source, scaling = self.source, self.team_scaling

        def joined(rows: slice) -> Tensor:
            present = torch.tensor(source.present[rows]).float()
            seen = scaling.observe(torch.tensor(source.observations[rows])) * present[..., None]
            parts = [seen.flatten(1), present - 1]
            if source.state is not None:
                state = scaling.observe_state(torch.tensor(source.state[rows]))
                parts.append(state * present.amax(1, keepdim=True))
            return torch.cat(parts, 1)

        marks = np.random.default_rng(0).random((source.rows, 1))
        sums = sum((joined(rows).numpy() * marks[rows]).sum(0) for rows in source.chunks())
        _, distinct, columns = np.unique(sums, return_index=True, return_inverse=True)
        own = scaling.observation.shift
        self.observation_columns = torch.from_numpy(columns[: own.numel()]).view_as(own)
        self.projected = len(distinct) > MAX_FEATURES
        narrow = projection(len(distinct), MAX_FEATURES)
        return torch.cat([narrow(joined(rows)[:, distinct]) for rows in source.chunks()])


def projection(width: int, limit: int) -> Callable[[Tensor], Tensor]:
    """Leaves up to `limit` columns as they are, and maps more onto as many random directions."""
    if width <= limit:
        return lambda values: values
    directions = torch.randn(width, limit, generator=torch.Generator().manual_seed(0)) / width**0.5
    return lambda values: values @ directions
