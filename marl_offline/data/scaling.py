"""Maps between raw values and the ones that networks see. They are stored with the policy."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from marl_offline.data.building import logged_range
from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.settings import Positive

CLIP = 10.0  # standard deviations; a rare flag would otherwise swamp a layer
LOOSE_BOUND = 20.0  # times the largest logged action
RewardScale = Positive | Literal["auto", "horizon", "range"]


class Affine(nn.Module):
    shift: Tensor
    scale: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, raw: Tensor) -> Tensor:
        return (raw - self.shift).div_(self.scale)

    def set(self, shift: Array | float, scale: Array | float) -> None:
        self.shift.copy_(torch.as_tensor(shift))
        self.scale.copy_(torch.as_tensor(scale))


class Scaling(nn.Module):
    low: Tensor
    high: Tensor
    slots: Tensor

    def __init__(self, team: Team, state_width: int, standardise: bool) -> None:
        super().__init__()
        self.team, self.standardise = team, standardise
        self.observation = Affine(len(team), team.observation_width)
        self.state = Affine(state_width)
        self.action = Affine(len(team), team.action_columns)
        self.reward = Affine(len(team))
        for name, bound in zip(("low", "high"), team.action_bounds(), strict=True):
            self.register_buffer(name, torch.from_numpy(bound))
        self.register_buffer("slots", torch.from_numpy(team.action_slots()))

    def observe(self, raw: Tensor) -> Tensor:
        return self.observation(raw).clamp_(-CLIP, CLIP) if self.standardise else raw.float()

    def observe_state(self, raw: Tensor) -> Tensor:
        return self.state(raw).clamp_(-CLIP, CLIP) if self.standardise else raw

    def encode(self, stored: Tensor) -> Tensor:
        """Turn `[..., agent, column]` actions into the form that `Steps` holds."""
        if self.team.action_kind == "discrete":
            return stored[..., 0].long()
        if self.team.action_kind == "continuous":
            return self.action(stored).clamp_(-1, 1)
        return self.as_vector(stored)

    def as_vector(self, stored: Tensor) -> Tensor:
        """Turn `[..., agent, column]` actions into one value for each slot."""
        if self.team.action_kind == "continuous":
            return self.encode(stored)
        choices = torch.arange(self.slots.shape[1] // stored.shape[-1], device=stored.device)
        return ((stored[..., None] == choices).flatten(-2) & self.slots).float()

    def decode(self, actions: Tensor) -> Tensor:
        """The inverse of `encode`."""
        if self.team.action_kind == "discrete":
            return actions[..., None]
        if self.team.action_kind == "continuous":
            return (actions * self.action.scale + self.action.shift).clamp(self.low, self.high)
        return actions.unflatten(-1, (self.team.action_columns, -1)).argmax(-1)

    def usable(self, legal: Tensor) -> Tensor:
        """Masks within the agents' slots. One that allows nothing allows everything."""
        parts = (self.team.action_columns, -1)
        legal = (legal & self.slots).unflatten(-1, parts)
        return (legal | ~legal.any(-1, keepdim=True)).flatten(-2) & self.slots

    def fit_inputs(self, data: Dataset, groups: list[int]) -> None:
        """Measure observations, state and action ranges. Agents of a group share statistics."""
        if self.team.action_kind == "continuous":
            declared, logged = (
                np.array(self.team.action_bounds(), float),
                np.array(logged_range(data)),
            )
            # A bound far beyond any logged action, infinite or not, would squeeze them to a point.
            reach = LOOSE_BOUND * (np.abs(logged).max(0) + (logged[0] == logged[1]))
            low, high = np.where(np.abs(declared) > reach, logged, declared)
            self.action.set((low + high) / 2, np.maximum((high - low) / 2, 1e-12))
        if not self.standardise:
            return
        sums = _sums((data.observations[rows], data.present[rows]) for rows in data.chunks())
        sums = np.equal.outer(groups, groups) @ sums
        for first, shape in self.team.images:  # one scale for a whole image
            pixels = sums[..., first : first + np.prod(shape)]
            pixels[:] = pixels.mean(-1, keepdims=True)
        self.observation.set(*_mean_and_deviation(sums))
        if data.state is not None:
            known = data.present.max(1, keepdims=True)
            states = ((data.state[rows, None], known[rows]) for rows in data.chunks())
            self.state.set(*_mean_and_deviation(_sums(states)[:, 0]))

    def fit_rewards(
        self, data: Dataset, team_reward: bool, scale: RewardScale, centre: bool, stretch: float = 1
    ) -> None:
        """Rewards are centred only without terminal steps, where a shift changes no ranking."""
        ends: Array | np.bool_
        if team_reward:
            rewards, counted = data.rewards.mean(1, keepdims=True), data.is_step[:, None]
            ends = data.terminals.all(1).any()
        else:
            rewards, counted, ends = data.rewards, data.acted(), data.terminals.any(0)
        sums = _sums((rewards[rows, :, None], counted[rows]) for rows in data.chunks())
        mean, deviation = _mean_and_deviation(sums[..., 0])
        if scale == "range":
            spread = np.ptp(data.learned_returns(team_reward), axis=0)
            deviation = np.where(spread > 0, spread / 1000, deviation)
        elif scale == "horizon":
            deviation = deviation * stretch
        elif scale != "auto":
            deviation = np.array(1 / scale)
        self.reward.set(np.where(ends, 0, mean * centre), deviation)


def _sums(chunks: Iterable[tuple[Array, Array]]) -> Array:
    """`[power, agent, column]` sums of the powers 0, 1 and 2 of masked values."""
    total = np.zeros((3, 1, 1))
    for values, mask in chunks:
        kept = values.astype(float)
        kept[~mask] = 0
        count = np.broadcast_to(mask.sum(0)[:, None], kept.shape[1:])
        total = total + np.stack([count, kept.sum(0), np.einsum("rac,rac->ac", kept, kept)])
    return total


def _mean_and_deviation(sums: Array) -> tuple[Array, Array]:
    """A constant column gets a deviation of 1."""
    mean, square = sums[1:] / np.maximum(sums[0], 1)
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return mean, np.where(deviation > 1e-6 * np.abs(mean) + 1e-30, deviation, 1)
