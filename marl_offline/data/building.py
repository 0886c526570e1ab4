"""The one way from a reader's arrays to a `Dataset`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from marl_offline.data.checks import check_layout, check_values
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.spaces import Array, Box
from marl_offline.data.team import Team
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
    origin: dict[str, Any] | None = None,
    notes: tuple[str, ...] = (),
    **annotations: Any,
) -> Dataset:
    """Make a checked dataset from arrays in its row layout, which it takes over and may change.

    Whatever fills absent agents, padded columns and the action and reward of final rows becomes
    zero. Rewards may be `[row, 1]` for the team, or None. A lost final observation has `present`
    False. `annotations` are those of `Dataset.annotations`.
    """
    lengths = np.asarray(lengths, np.int64)
    if not len(lengths) or lengths.min() < 1:
        raise InputError("The data needs at least one episode, and every episode needs a step.")
    per_agent = (int(lengths.sum()) + len(lengths), len(team))
    with np.errstate(over="ignore"):  # an overflow is refused below, as infinity
        data = Dataset(
            team,
            observations=np.ascontiguousarray(observations, team.observation_dtype),
            actions=np.ascontiguousarray(actions, np.float32),
            rewards=_filled(rewards, per_agent, 0, np.float32),
            terminals=_filled(terminals, per_agent, False, bool),
            present=_filled(present, per_agent, True, bool),
            lengths=lengths,
            endings=np.asarray(endings, np.uint8),
            legal=None if legal is None else np.ascontiguousarray(legal, bool),
            state=None if state is None else np.ascontiguousarray(state, np.float32),
            origin=origin or {},
            notes=notes,
            has_rewards=rewards is not None,
            **annotations,
        )
    check_layout(data)
    _clear_filler(data)
    data.terminals[data.final_rows[data.endings == Ending.TERMINAL] - 1] = True
    check_values(data)
    if team.action_kind == "continuous":
        return data.changed(team=_with_logged_bounds(data))
    return data.changed(actions=data.actions.astype(np.int32))


def _filled(values: Array | None, shape: tuple[int, int], default: int, dtype: type) -> Array:
    return np.broadcast_to(default if values is None else values, shape).astype(dtype, order="C")


def _clear_filler(data: Dataset) -> None:
    absent = ~data.present
    data.observations[absent] = 0
    data.actions[absent] = 0
    for array in (data.actions, data.rewards, data.terminals):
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


def adopt_spaces(data: Dataset, environment: Team) -> Dataset:
    """The data under an environment's names and spaces. Refuses data that does not fit them."""
    agents = tuple(environment.agents[index] for index in data.team.match(environment))
    if data.team.named and not environment.named:
        names = data.team.names
        agents = tuple(a.model_copy(update={"name": n}) for a, n in zip(agents, names, strict=True))
    team = Team(agents=agents, named=data.team.named or environment.named)
    for index, agent in enumerate(agents):
        width = agent.observation.width
        if any(data.observations[rows, index, width:].any() for rows in data.chunks()):
            raise InputError(
                f"The observations of {agent.name} have {team.observation_width} values in the "
                f"data, but {width} in the environment."
            )
    legal = None if data.legal is None else fit_width(data.legal, team.action_slots().shape[1])
    adopted = data.changed(team=team, legal=legal)
    check_values(adopted)
    return adopted
