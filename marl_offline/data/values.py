"""Between PettingZoo's dicts by agent and the padded arrays of one row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl_offline.data.spaces import ActionSpace, Array, Box, Composite, Discrete, Space, as_type
from marl_offline.data.team import Agent, Team
from marl_offline.errors import InputError

MASK_KEY = "action_mask"
WRAPPED_KEY = "observation"


def _without_mask(space: Space, value: Any) -> Any:
    """Unwrap `{"observation": ..., "action_mask": ...}`."""
    if not isinstance(value, Mapping) or value.keys() - {MASK_KEY} != {WRAPPED_KEY}:
        return value
    expects_key = isinstance(space, Composite) and [*space.parts] == [WRAPPED_KEY]
    return value if expects_key else value[WRAPPED_KEY]


def _flatten(space: Space, value: Any, dtype: str) -> Array:
    if not space.inferred:
        return space.flatten([value])[0]
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value) if key != MASK_KEY)
    if isinstance(value, tuple):
        return np.concatenate([_flatten(space, part, dtype) for part in value])
    return as_type(value, dtype).ravel()


def flat_width(observation: Any) -> int:
    """The number of values in an observation whose space is not known."""
    space = Box(shape=(1,), inferred=True)
    try:
        return len(_flatten(space, _without_mask(space, observation), "float32"))
    except (ValueError, TypeError) as error:
        raise InputError(f"An observation should hold numbers: {error}") from None


def pack_observations(
    team: Team, observations: Mapping[str, Any], gaps: bool = False
) -> tuple[Array, Array]:
    """`[agent, width]` observations, and which agents have one. `gaps` allows missing values."""
    packed = np.zeros((len(team), team.observation_width), team.observation_dtype)
    widths = []
    for row, agent in zip(packed, team.agents, strict=True):
        if agent.name not in observations:
            continue
        space = agent.observation
        try:
            value = _without_mask(space, observations[agent.name])
            flat = _flatten(space, value, team.observation_dtype)
            if len(flat) > space.width:
                raise ValueError(f"it has {len(flat)} values")
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"The observation of {agent.name} does not fit {space}: {error}"
            ) from None
        row[: len(flat)] = flat
        widths.append(len(flat))
    # A file may have padded a team's narrower agents, but never its widest.
    if len(widths) == len(team) and max(widths) < team.observation_width:
        raise InputError(
            f"The widest observation has {max(widths)} values, not {team.observation_width}."
        )
    if not (gaps or np.isfinite(packed).all()):
        name = team.names[np.isfinite(packed).all(1).argmin()]
        raise InputError(f"The observation of {name} holds NaN or infinity.")
    return packed, np.array([name in observations for name in team.names])


def pack_masks(team: Team, observations: Mapping[str, Any], legal: Mapping[str, Any]) -> Array:
    """`[agent, slot]` legal actions, from `legal` or else from inside the observations."""
    packed = team.action_slots()
    for row, agent in zip(packed, team.agents, strict=True):
        mask, observation = legal.get(agent.name), observations.get(agent.name)
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get(MASK_KEY)
        if mask is None or isinstance(agent.action, Box):
            continue
        parts = [mask] if isinstance(mask, np.ndarray) else mask  # a tuple for MultiDiscrete
        values = np.concatenate(parts, axis=None)
        given = flat = values.astype(bool)
        if (values != given).any():
            raise InputError(
                f"The mask of {agent.name} should hold only 0 and 1, with 1 for legal."
            )
        count = agent.action.width
        if agent.action.inferred:  # the true count may differ from the one seen in the data
            flat = np.pad(flat, (0, count))[:count]
        if flat.shape != (count,):
            raise InputError(f"The mask of {agent.name} has {flat.size} values, not {count}.")
        if given.any() and not flat.any():
            raise InputError(f"No action that {agent.name} was trained with is legal.")
        row[row.copy()] = flat
    return packed


def unpack_observation(space: Space, flat: Array) -> Any:
    """An observation as its environment gave it, without any mask."""
    if isinstance(space, Box):
        return flat[: space.width].astype(space.dtype).reshape(space.shape)
    if not isinstance(space, Composite):
        one_hots = np.split(flat[: space.width], np.cumsum(space.counts)[:-1])
        return _unpack(space, np.array([part.argmax() for part in one_hots]))
    ends = np.cumsum([part.width for part in space.parts.values()])
    parts = list(
        map(unpack_observation, space.parts.values(), np.split(flat, ends)[:-1], strict=True)
    )
    return tuple(parts) if space.kind == "tuple" else dict(zip(space.parts, parts, strict=True))


def pack_action(agent: Agent, action: Any) -> Array:
    """The stored columns of an action, which must lie in the agent's space."""
    space = agent.action
    try:
        values = np.asarray(action, np.float32).reshape(agent.action_columns)
    except ValueError, TypeError:
        values = np.full(agent.action_columns, np.nan)
    if isinstance(space, Box):
        low, high = (np.array(b, np.float32) for b in (space.low or -np.inf, space.high or np.inf))
        fits = np.isfinite(values) & (low <= values) & (values <= high)
    else:
        values = values - np.ravel(space.start)
        fits = (values >= 0) & (values < space.counts) & (values == np.floor(values))
    if not fits.all():
        raise InputError(f"The action {action!r:.80} of {agent.name} lies outside {space}.")
    return values


def unpack_action(agent: Agent, stored: Array) -> Any:
    """An action as the agent's environment takes it."""
    return _unpack(agent.action, stored[: agent.action_columns])


def _unpack(space: ActionSpace, values: Array) -> Any:
    if isinstance(space, Discrete):
        return int(values[0]) + space.start
    if isinstance(space, Box):
        return values.astype(np.float32).reshape(space.shape)
    return (values.astype(np.int64) + space.start).astype(space.dtype).reshape(space.shape)
