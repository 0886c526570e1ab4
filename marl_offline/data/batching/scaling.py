"""Maps between raw values and the ones that networks see. They are stored with the policy."""

from typing import Literal

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from marl_offline.data.building.rows import masked_range
from marl_offline.data.dataset import Dataset
from marl_offline.data.entities import Entities
from marl_offline.data.robust import (
    LEAST_EVENTS,
    LEAST_SAMPLE_ROWS,
    SAMPLE_VALUES,
    Bulk,
    bulks,
    power_sums,
    spaced_rows,
)
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.data.transforms.team_sizes import entities_of
from marl_offline.settings import Positive

LINEAR = 5.0  # deviations, beyond which a robust input grows with its logarithm
CLIP = 10.0  # deviations, at which a plain one stops
LARGEST = 1e30
GLITCHED_ACTIONS = 0.002  # more outliers than this share are real
LOOSE_BOUND = 20.0  # times the largest logged action
RewardScale = Positive | Literal["auto", "horizon", "range"]


class Affine(nn.Module):
    """The shift has the type of the raw values, so that a large offset goes before any rounding."""

    shift: Tensor
    scale: Tensor

    def __init__(self, *shape: int, precise: bool = False) -> None:
        super().__init__()
        dtype = torch.float64 if precise else torch.float32
        self.register_buffer("shift", torch.zeros(shape, dtype=dtype))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, raw: Tensor) -> Tensor:
        return (raw - self.shift).float().div_(self.scale)

    def set(self, shift: Array | float, scale: Array | float) -> None:
        self.shift.copy_(torch.as_tensor(shift))
        self.scale.copy_(torch.as_tensor(scale))


def squash(values: Tensor) -> Tensor:
    """The identity up to `LINEAR`, and logarithmic beyond, so that distinct values stay so."""
    inner = values.clamp(-LINEAR, LINEAR)
    beyond = values - inner
    return inner.addcmul_(beyond.sign(), beyond.abs().clamp_(max=LARGEST).log1p_())


class Scaling(nn.Module):
    low: Tensor
    high: Tensor
    slots: Tensor

    def __init__(
        self,
        team: Team,
        state_width: int,
        standardise: bool,
        robust: bool = True,
        precise_state: bool = False,
        entities: Entities | None = None,
    ) -> None:
        super().__init__()
        self.team, self.standardise, self.robust = team, standardise, robust
        self.entities = entities
        precise = team.observation_dtype == "float64"
        self.observation = Affine(len(team), team.observation_width, precise=precise)
        self.state = Affine(state_width, precise=precise_state)
        self.action = Affine(len(team), team.action_columns)
        self.reward = Affine(len(team))
        for name, bound in zip(("low", "high"), team.action_bounds(), strict=True):
            self.register_buffer(name, torch.from_numpy(bound))
        self.register_buffer("slots", torch.from_numpy(team.action_slots()))

    @classmethod
    def of_inputs(
        cls,
        data: Dataset,
        groups: list[int],
        standardise: bool = True,
        robust: bool = True,
        any_size: bool = False,
    ) -> Scaling:
        """Measure observations, state and action ranges. Agents of a group share statistics."""
        precise_state = data.state is not None and data.state.dtype == np.float64
        scaling = cls(
            data.team, data.state_width, standardise, robust, precise_state, entities_of(data)
        )
        if data.team.action_kind == "continuous":
            low, high = _action_range(data, robust)
            if any_size:
                low, high = low.min(0), high.max(0)
            scaling.action.set((low + high) / 2, np.maximum((high - low) / 2, 1e-12))
        if standardise:
            seen = (data.observations, data.present, groups, robust, data.team.images)
            statistics = np.array(_centre_and_scale(*seen))
            for columns, part in scaling.entities.columns() if scaling.entities else ():
                if part.count:
                    statistics[..., columns] = _of_entities(
                        data, columns, part.width, groups, robust
                    )
            scaling.observation.set(*statistics)
        if standardise and data.state is not None:
            known = data.present.max(1, keepdims=True)
            centre, scale = _centre_and_scale(data.state[:, None], known, [0], robust, [])
            scaling.state.set(centre[0], scale[0])
        return scaling

    def observe(self, raw: Tensor) -> Tensor:
        seen = self._tamed(self.observation(raw)) if self.standardise else raw.float()
        if self.entities is None:
            return seen
        parts = []
        for columns, part in self.entities.columns():  # an entity that is not there stays all 0
            axes = (part.count_for(self.entities.agents), part.width)
            there = (raw[..., columns] != 0).unflatten(-1, axes).any(-1, keepdim=True)
            own = seen[..., columns]
            parts.append((own.unflatten(-1, axes) * there).flatten(-2) if part.count else own)
        return torch.cat(parts, -1)

    def observe_state(self, raw: Tensor) -> Tensor:
        return self._tamed(self.state(raw)) if self.standardise else raw.float()

    def _tamed(self, values: Tensor) -> Tensor:
        return squash(values) if self.robust else values.clamp_(-CLIP, CLIP)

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
        own = list(range(rewards.shape[1]))
        mean, deviation = np.squeeze(
            _centre_and_scale(rewards[..., None], counted, own, False, []), -1
        )
        if scale == "range":
            spread = np.ptp(data.learned_returns(team_reward), axis=0)
            deviation = np.where(spread > 0, spread / 1000, deviation)
        elif scale == "horizon":
            deviation = deviation * stretch
        elif scale != "auto":
            deviation = np.array(1 / scale)
        self.reward.set(np.where(ends, 0, mean * centre), deviation)


def _of_entities(
    data: Dataset, columns: slice, width: int, groups: list[int], robust: bool
) -> Array:
    """`[2, agent, column]` centres and scales, the same for all the entities of a slice."""
    count = (columns.stop - columns.start) // width
    rows = spaced_rows(
        data.rows, max(LEAST_SAMPLE_ROWS, SAMPLE_VALUES // data.observations[0].size)
    )
    values = rearrange(data.observations[rows, :, columns], "r a (n w) -> (r n) a w", w=width)
    there = data.present[rows].repeat(count, 0) & values.any(-1)
    return np.tile(_centre_and_scale(values, there, groups, robust, []), count)


def _action_range(data: Dataset, robust: bool) -> Array:
    """`[2, agent, column]`: the bounds, or the logged range where they are loose or inferred."""
    acted, declared = data.acted(), np.array(data.team.action_bounds(), float)
    chunks = ((data.actions[rows], acted[rows]) for rows in data.chunks())
    if robust:
        bulk = bulks(data.actions, acted, list(range(len(data.team))))
        inside = power_sums(data.actions, acted, bulk.median, bulk)[0]
        outliers = np.where(bulk.reach > 0, acted.sum(0)[:, None] - inside, np.inf)
        glitches = np.maximum(LEAST_EVENTS, GLITCHED_ACTIONS * acted.sum(0)[:, None])
        usual = Bulk(bulk.median, np.where(outliers < glitches, bulk.reach, np.inf))
        chunks = ((np.where(usual.holds(own), own, bulk.median), mask) for own, mask in chunks)
    logged = np.nan_to_num(masked_range(chunks), posinf=0, neginf=0)
    # A bound far beyond any logged action, infinite or not, would squeeze them to a point.
    reach = LOOSE_BOUND * (np.abs(logged).max(0) + (logged[0] == logged[1]))
    inferred = np.array([[robust and agent.action.inferred] for agent in data.team.agents])
    return np.where(inferred | (np.abs(declared) > reach), logged, declared)


def _centre_and_scale(
    values: Array,
    counted: Array,
    groups: list[int],
    robust: bool,
    images: list[tuple[int, tuple[int, ...]]],
) -> tuple[Array, Array]:
    """`[agent, column]` means and deviations, without outliers if `robust`. A constant gets 1."""
    bulk = bulks(values, counted, groups)
    origin, least = bulk.median.copy(), robust * bulk.reach / LINEAR  # a rare flag stays linear
    pictures = [slice(first, first + np.prod(shape)) for first, shape in images]
    for pixels in pictures:
        origin[:, pixels] = least[:, pixels] = 0
        bulk.reach[:, pixels] = bulk.reach[:, pixels].max(1, keepdims=True)
    sums = np.equal.outer(groups, groups) @ power_sums(
        values, counted, origin, bulk if robust else None
    )
    for pixels in pictures:  # one scale for a whole image
        sums[..., pixels] = sums[..., pixels].mean(-1, keepdims=True)
    offset, square = sums[1:] / np.maximum(sums[0], 1)
    mean, deviation = origin + offset, np.maximum(np.sqrt((square - offset**2).clip(0)), least)
    rounding = np.finfo(np.result_type(values, np.float32)).eps if robust else 1e-6
    return mean, np.where(deviation > rounding * np.abs(mean) + 1e-30, deviation, 1)
