"""From Gymnasium's spaces to our own."""

from typing import Any

import numpy as np
from gymnasium import spaces

from marl_offline.data.spaces import ActionSpace, Box, Composite, Discrete, MultiDiscrete, Space
from marl_offline.data.team import Agent, Team
from marl_offline.data.values import MASK_KEY, WRAPPED_KEY
from marl_offline.errors import InputError


def team_of(env: Any) -> Team:
    """The team of anything with PettingZoo's `possible_agents` and spaces."""
    if not getattr(env, "possible_agents", None):
        raise InputError("The environment must list all its agents in `possible_agents`.")
    agents = (
        Agent(
            name=str(name),
            observation=observation_space(env.observation_space(name)),
            action=action_space(env.action_space(name)),
        )
        for name in env.possible_agents
    )
    return Team(agents=tuple(agents))


def from_old_gym(space: Any) -> Any:
    """The same space in Gymnasium's classes, if it is of a kind that we know."""
    if hasattr(space, "low"):
        return spaces.Box(space.low, space.high, dtype=space.low.dtype)
    match type(space).__name__:
        case "Discrete":
            return spaces.Discrete(int(space.n))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "Dict":
            return spaces.Dict({key: from_old_gym(part) for key, part in space.items()})
    return space


def observation_space(space: Any) -> Space:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if space.dtype == "uint8":
            return Box(shape=space.shape, dtype="uint8")
        exact = np.can_cast(space.dtype, np.float32)  # a dataset narrows float64 again if it can
        return Box(shape=space.shape, dtype="float32" if exact else "float64")
    if isinstance(space, spaces.Tuple):
        parts = {str(index): observation_space(part) for index, part in enumerate(space)}
        return Composite(kind="tuple", parts=parts)
    if isinstance(space, spaces.Dict):
        parts = {key: observation_space(space[key]) for key in sorted(space) if key != MASK_KEY}
        return (
            parts[WRAPPED_KEY] if [*parts] == [WRAPPED_KEY] else Composite(kind="dict", parts=parts)
        )
    return _choices(space, "Observations")


def action_space(space: Any) -> ActionSpace:
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), np.int8)
    if not isinstance(space, spaces.Box):
        return _choices(space, "Actions")
    if not np.issubdtype(space.dtype, np.floating):
        raise InputError(f"Box actions of {space.dtype} are not supported. Use MultiDiscrete.")
    low, high = (bound.astype(np.float32).ravel() for bound in (space.low, space.high))
    # Actions are float32, and rounding must not carry one past a float64 bound.
    low = np.where(low < space.low.ravel(), np.nextafter(low, high), low)
    high = np.where(high > space.high.ravel(), np.nextafter(high, low), high)
    return Box(shape=space.shape, low=tuple(low.tolist()), high=tuple(high.tolist()))


def _choices(space: Any, what: str) -> Discrete | MultiDiscrete:
    if isinstance(space, spaces.Discrete):
        return Discrete(n=int(space.n), start=int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(
            counts=tuple(space.nvec.ravel().tolist()),
            start=tuple(space.start.ravel().tolist()) if space.start.any() else 0,
            shape=space.shape,
            dtype=str(space.dtype),
        )
    raise InputError(f"{what} of the kind {type(space).__name__} are not supported.")
