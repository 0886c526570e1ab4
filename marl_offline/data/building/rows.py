"""The one way from a reader's arrays to a `Dataset`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from marl_offline.data.building.precision import stored_dtype, with_dtype
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.spaces import Array, Box, as_type
from marl_offline.data.team import Team
from marl_offline.data.validation import bound_slack, check_layout, check_values
from marl_offline.errors import InputError


def build_dataset(
    team: Team,
    *,
    lengths: Array,
    endings: Array,
    observations: Array,
    actions: Array,
    rewards: Array | None,
    present: Array | None = None,
    terminals: Array | None = None,
    legal: Array | None = None,
    state: Array | None = None,
    figures: Mapping[str, Array] | None = None,
    origin: dict[str, Any] | None = None,
    notes: tuple[str, ...] = (),
    clip_actions: bool = False,
    keep_float64: bool = False,
    **annotations: Any,
) -> Dataset:
    """Make a checked dataset from arrays in its row layout, which it takes over and may change.

    Whatever fills absent agents, padded columns and the action and reward of final rows becomes
    zero. Rewards and figures may be `[row, 1]` for the team, or None. A lost final observation has
    `present` False. Real observations and states become float32 where that loses no variation,
    whatever the team declares, unless `keep_float64`. `annotations` are `Dataset.annotations`.
    """
    lengths = np.asarray(lengths, np.int64)
    if not len(lengths) or lengths.min() < 1:
        raise InputError("The data needs at least one episode, and every episode needs a step.")
    per_agent = (int(lengths.sum()) + len(lengths), len(team))
    with np.errstate(over="ignore"):  # an overflow is refused below, as infinity
        data = Dataset(
            team,
            observations=np.ascontiguousarray(observations),
            actions=np.ascontiguousarray(actions, np.float32),
            rewards=_filled(rewards, per_agent, 0, np.float32),
            terminals=_filled(terminals, per_agent, False, bool),
            present=_filled(present, per_agent, True, bool),
            lengths=lengths,
            endings=np.asarray(endings, np.uint8),
            legal=None if legal is None else np.ascontiguousarray(legal, bool),
            state=None if state is None else np.ascontiguousarray(state),
            origin=origin or {},
            notes=notes,
            has_rewards=rewards is not None,
            figures={k: _filled(v, per_agent, 0, np.float32) for k, v in (figures or {}).items()},
            **annotations,
        )
    check_layout(data)
    _clear_filler(data)
    data = _narrowed(data, keep_float64)
    data = clipped(data) if clip_actions else data
    data.terminals[data.final_rows[data.endings == Ending.TERMINAL] - 1] = True
    check_values(data)
    if team.action_kind == "continuous":
        return data.changed(team=_with_logged_bounds(data))
    return data.changed(actions=data.actions.astype(np.int32))


def _filled(values: Array | None, shape: tuple[int, int], default: int, dtype: type) -> Array:
    return np.broadcast_to(default if values is None else values, shape).astype(dtype, order="C")


def _narrowed(data: Dataset, keep_float64: bool) -> Dataset:
    """Observations and the state in the types that they are stored in."""

    def dtype(values: Array, present: Array) -> str:
        kept = keep_float64 and values.dtype == np.float64
        return "float64" if kept else stored_dtype(values, present)

    team, state = with_dtype(data.team, dtype(data.observations, data.present)), data.state
    with np.errstate(over="ignore"):  # an overflow is refused later, as infinity
        observations = as_type(data.observations, team.observation_dtype)
        if state is not None:
            state = as_type(state, dtype(state, data.present.max(1)))
    return data.changed(team=team, observations=observations, state=state)


def clipped(data: Dataset) -> Dataset:
    """Move continuous actions that are beyond their bounds onto them, and say so."""
    if data.team.action_kind != "continuous":
        return data
    low, high = data.team.action_bounds()
    inside = np.clip(data.actions, low, high)
    with np.errstate(invalid="ignore"):
        beyond = np.abs(data.actions - inside) > bound_slack(low, high)
    beyond &= np.isfinite(data.actions) & data.acted()[..., None]
    if not beyond.any():
        return data
    note = f"{beyond.any(-1).sum():,} actions were beyond their bounds, and are clipped to them."
    return data.changed(actions=np.where(beyond, inside, data.actions), notes=(*data.notes, note))


def _clear_filler(data: Dataset) -> None:
    absent = ~data.present
    data.observations[absent] = 0
    data.actions[absent] = 0
    for array in (data.actions, data.rewards, data.terminals, *data.figures.values()):
        array[data.final_rows] = 0
    data.rewards[absent & ~np.isfinite(data.rewards)] = 0
    for index, agent in enumerate(data.team.agents):
        data.observations[:, index, agent.observation.width :] = 0
        data.actions[:, index, agent.action_columns :] = 0
    if data.legal is not None:
        data.legal[absent] = False
    if data.state is not None:
        data.state[absent.all(1)] = 0


def masked_range(chunks: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
    """`[agent, column]` least and greatest values where a `[row, agent]` mask holds."""
    low, high = np.array(np.inf), np.array(-np.inf)
    for values, mask in chunks:
        low = np.minimum(low, np.where(mask[..., None], values, np.inf).min(0))
        high = np.maximum(high, np.where(mask[..., None], values, -np.inf).max(0))
    return low, high


def logged_range(data: Dataset) -> tuple[Array, Array]:
    """`[agent, column]` least and greatest logged actions; zeros for an agent that never acts."""
    low, high = masked_range((data.actions[rows], data.acted(rows)) for rows in data.chunks())
    return np.nan_to_num(low, posinf=0), np.nan_to_num(high, neginf=0)


def _with_logged_bounds(data: Dataset) -> Team:
    """Give continuous actions that came without bounds the range seen in the data."""
    unbounded = [isinstance(a.action, Box) and a.action.low is None for a in data.team.agents]
    if not any(unbounded):
        return data.team
    low, high = logged_range(data)
    agents = list(data.team.agents)
    for index in np.flatnonzero(unbounded):
        space = agents[index].action
        seen = {
            "low": tuple(low[index, : space.width].tolist()),
            "high": tuple(high[index, : space.width].tolist()),
            "inferred": True,
        }
        agents[index] = agents[index].model_copy(update={"action": space.model_copy(update=seen)})
    return Team(agents=tuple(agents), named=data.team.named)


def fit_width(array: Array, width: int) -> Array:
    """Cut the last axis to `width`, or pad it with zeros."""
    missing = width - array.shape[-1]
    if missing <= 0:
        return array[..., :width]
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)])
