"""A critic's estimate beside the discounted return that its policy really obtains.

Both cover the steps that an episode lasted, from its start. A critic's value reaches past a
time-out, so its discounted value of the final observation is taken off its estimate.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.data.transforms.alignment import Alignment
from marl_offline.errors import InputError
from marl_offline.networks.modes import evaluating
from marl_offline.rollout.episodes import Wave
from marl_offline.rollout.journal import dataset_of
from marl_offline.training.learner import Learner

VALUES = ("critic_estimate", "discounted_return")


def require_critic(learner: Learner, alignment: Alignment, state: Array | None, use: str) -> None:
    """Refuse a learner that has no critic, or whose critic cannot read episodes with `state`."""
    algorithm = learner.algorithm
    steps = learner.sampler.starting_at(torch.arange(1, device=learner.device)).window
    with evaluating(algorithm):
        blind = algorithm.team_value(replace(steps, state=steps.state * torch.nan))
    if blind is None:
        raise InputError(
            f"{use} needs a critic, and {algorithm.name} has none. An algorithm of your own shows "
            "its critic through team_value(steps)."
        )
    if blind.isnan().any() and not alignment.knows_state(state):
        found = "none" if state is None else f"one of {state.shape[1]}"
        raise InputError(
            f"{use} needs the global state of {alignment.state_width} values that the critic was "
            f"trained on, but the environment gives {found}."
        )


class ValueLog:
    """Measures the episodes of one evaluation as they are played."""

    def __init__(self, learner: Learner, team: Team, alignment: Alignment) -> None:
        self.learner, self.team, self.alignment = learner, team, alignment
        self.generator = torch.Generator().manual_seed(0)  # training's own is left alone
        self.pairs: list[Tensor] = []

    def add(self, wave: Wave) -> None:
        data = self.alignment(dataset_of(self.team, [wave.rows()], keep_float64=True))
        with evaluating(self.learner.algorithm):
            for length in np.unique(data.lengths):
                self.pairs.append(self._measure(data.take(data.lengths == length)))

    def means(self) -> dict[str, float]:
        return dict(zip(VALUES, torch.cat(self.pairs, 1).mean(1).tolist(), strict=True))

    def _measure(self, data: Dataset) -> Tensor:
        """`[2, episode]`: the estimates and returns of episodes of one length, in raw units."""
        learner, length = self.learner, int(data.lengths[0])
        windows = replace(learner.sampler.windows, length=length, burn_in=0)
        starts = torch.from_numpy(data.first_rows).to(learner.device)
        batch = Sampler(data, learner.scaling, windows).starting_at(starts)
        first, final = batch.window.during(0, 1), batch.window.during(length, length + 1)
        reach = batch.discount.double().cumprod(1)
        weights = torch.cat([torch.ones_like(reach[:, :1]), reach[:, :-1]], 1)
        beyond = reach[:, -1] * self._value(batch, self._with_own_actions(final))
        scaled = self._value(batch, first) - beyond, (weights * batch.reward).sum(1)

        # On centred rewards, a critic takes the mean reward for granted, even after a terminal.
        lived, rewards = weights.sum(1), learner.scaling.reward
        assumed = lived if windows.discount == 1 else (1 - reach[:, -1]) / (1 - windows.discount)
        raw = torch.stack(scaled) * rewards.scale + torch.stack([assumed, lived]) * rewards.shift
        counted = batch.anyone(first.present)[:, 0]
        return (raw * counted).sum(-1) / counted.sum(-1).clamp(min=1)

    def _value(self, batch: Batch, steps: Steps) -> Tensor:
        value = self.learner.algorithm.team_value(steps)
        assert value is not None
        return batch.stand_in(value, steps.present)[:, 0]

    def _with_own_actions(self, steps: Steps) -> Steps:
        policy = self.learner.algorithm.deployed()
        noise = torch.randn(*steps.present.shape, policy.noise_width, generator=self.generator)
        actions = policy.act(steps, noise.to(self.learner.device))
        return replace(steps, actions=actions, acted=steps.present)
