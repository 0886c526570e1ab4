"""Fitted Q evaluation (Le et al., 2019) of the undiscounted return, with central critics.

    Q(s, t, a) ← r + Q'(s+, t + 1, π(s+)),   or r at an episode's last step

`a` is the joint action. A recurrent policy's memory is a part of `s`. Each policy has several
critics, each with its own random weights on the episodes: a Bayesian bootstrap. All policies'
critics start alike and see the same batches, so that much of their error is common.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import TargetConfig
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.estimation.joint import ROWS_AT_ONCE, JointLog
from marl_offline.networks.layers import MLP, join


class FittedQConfig(TargetConfig):
    ensemble: int
    choices: Any  # those of each policy, with memories of one width


class FittedQ(Algorithm):
    """Values are `[policy, critic, row]`, in the data's reward units."""

    Config = FittedQConfig
    config: FittedQConfig
    sampler: JointLog

    def build(self) -> None:
        log, config = self.sampler, self.config
        self.chosen = torch.stack([log.vectors(own.actions) for own in config.choices])
        self.memory = torch.stack([own.memory for own in config.choices])
        self.members = (len(config.choices), config.ensemble)
        self.episode_weights = torch.empty(config.ensemble, log.data.episodes).exponential_()
        self.by_time = _typical_returns(log)

        inputs = self.layout.observation_width + self.memory.shape[-1] + self.layout.slots
        widths, shape = [inputs, *config.hidden, 1], config.shape()
        first = MLP([0], config.ensemble, widths, shape)
        self.critics = MLP([0], len(config.choices) * config.ensemble, widths, shape)
        for weights, start in zip(self.critics.parameters(), first.parameters(), strict=True):
            weights.data.unflatten(0, self.members).copy_(start.data)
        self.targets = self.target_of(self.critics)

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, {self.critics: self.config.learning_rate})])]

    def losses(self, batch: Batch) -> Losses:
        """Each of a policy's critics learns from its own part of the batch."""
        rows = batch.rows.view(self.config.ensemble, -1)
        weights = self.episode_weights.gather(1, self.sampler.episode[rows])
        errors = self._errors(batch, rows, self.targets) / self.by_time[1, 0]
        squares = weights * batch.valid.view_as(rows) * errors.square()
        return {"critic_loss": squares.mean(-1).sum()}

    def at_starts(self) -> Tensor:
        """`[policy, critic, episode]`: the values of the logged starts."""
        log, values = self.sampler, []
        for rows in log.starts.split(ROWS_AT_ONCE):
            values.append(self._value(self.critics, log.starting_at(rows).now, rows[None]))
        return torch.cat(values, -1)

    def td_errors(self) -> Tensor:
        """`[policy, row]`: `r + Q(s+, π(s+)) - Q(s, a)`, for the mean of the critics."""

        def measure(batch: Batch) -> Tensor:
            return self._errors(batch, batch.rows.view(1, -1), self.critics).mean(1)[
                ..., None, None
            ]

        return self.sampler.scan(measure)[..., 0]

    def _errors(self, batch: Batch, rows: Tensor, ahead: MLP) -> Tensor:
        """`rows` are the batch's, as `[1 or critic, row]`."""
        with torch.no_grad():
            next_rows = (rows + 1) % self.sampler.rows
            typical, _, low, high = self.by_time[:, self.sampler.time[next_rows]]
            next_value = self._value(ahead, batch.next, next_rows).clamp(low, high)
            next_value = torch.where(batch.next.present.view_as(rows) > 0, next_value, typical)
            target = batch.reward.view_as(rows) + batch.discount.view_as(rows) * next_value
        return target - self._value(self.critics, batch.now, rows, logged=True)

    def _value(self, critics: MLP, steps: Steps, rows: Tensor, logged: bool = False) -> Tensor:
        """Of the policies' own actions, or of the logged ones."""
        memory, chosen = (own.index_select(1, rows.flatten()) for own in (self.memory, self.chosen))
        actions = steps.actions[None, :, 0, 0] if logged else chosen
        inputs = join([steps.observations[:, 0, 0], memory, actions]).unflatten(1, rows.shape)
        centre, spread = self.by_time[:2, self.sampler.time[rows]]
        outputs = critics(inputs.expand(*self.members, -1, -1).flatten(0, 1))
        return centre + spread * outputs.view(*self.members, -1)


def _typical_returns(log: JointLog) -> Tensor:
    """`[4, step]`: the logged remaining return's mean and deviation, and any policy's limits.

    The critics' outputs are on the scale of the first two, and their targets within the others.
    """
    data, times = log.data, log.time.numpy()[log.data.is_step]
    rewards = data.rewards[:, 0].astype(float)
    so_far = rewards.cumsum()
    remaining = (so_far[data.final_rows][log.episode] - so_far + rewards)[data.is_step]
    rewards, counts = rewards[data.is_step], np.bincount(times)
    centre = np.bincount(times, remaining) / counts
    deviation = np.sqrt(np.bincount(times, (remaining - centre[times]) ** 2) / counts)
    spread = np.maximum(deviation, rewards.std() or 1)
    left = np.arange(log.horizon, 0, -1)
    low, high = (
        np.minimum(rewards.min(), left * rewards.min()),
        np.maximum(rewards.max(), left * rewards.max()),
    )
    return torch.tensor(np.pad([centre, spread, low, high], [(0, 0), (0, 1)]), dtype=torch.float32)
