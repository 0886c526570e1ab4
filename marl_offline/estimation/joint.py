"""A team's log as that of one central agent, who sees everything and takes the joint action."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from marl_offline.data.batching.sampling import Sampler, Windows
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.spaces import Array, Box
from marl_offline.data.team import Team
from marl_offline.estimation.logs import counted

MAX_FEATURES = 512
ROWS_AT_ONCE = 1024  # in a pass over the data


class JointLog(Sampler):
    """Samples `count` steps at a time. The step number is observed too."""

    def __init__(self, source: Dataset, count: int = 1) -> None:
        self.source, self.horizon = source, int(source.lengths.max())
        self.team_scaling = Scaling.of_inputs(source, source.team.weight_sets("independent"))
        self.episode = torch.from_numpy(np.repeat(np.arange(source.episodes), source.lengths + 1))
        self.starts = torch.from_numpy(source.first_rows)
        self.time = torch.from_numpy(source.elapsed()).long()
        self.finished = counted(source)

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
        windows = Windows(count, 1, 0, discount=1, team_reward=True, last_action=False)
        super().__init__(data, Scaling(data.team, 0, standardise=False), windows)

    def vectors(self, actions: Array) -> Tensor:
        """`[row, agent × slot]` joint actions, one-hot or in [-1, 1], from stored ones."""
        vectors = self.team_scaling.as_vector(torch.tensor(actions))
        return (vectors * torch.tensor(self.source.present[..., None])).flatten(1)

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
        _, distinct = np.unique(sums, return_index=True)
        narrow = projection(len(distinct), MAX_FEATURES)
        return torch.cat([narrow(joined(rows)[:, distinct]) for rows in source.chunks()])


def projection(width: int, limit: int) -> Callable[[Tensor], Tensor]:
    """Leaves up to `limit` columns as they are, and maps more onto as many random directions."""
    if width <= limit:
        return lambda values: values
    directions = torch.randn(width, limit, generator=torch.Generator().manual_seed(0)) / width**0.5
    return lambda values: values @ directions
