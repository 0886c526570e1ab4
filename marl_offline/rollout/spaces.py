"""From Gymnasium's spaces to our own."""

from collections.abc import Iterable
from typing import Any

from gymnasium import spaces

from marl_offline.data.spaces import ActionSpace, Box, Composite, Discrete, MultiDiscrete, Space
from marl_offline.data.team import Agent, Team
from marl_offline.data.values import MASK_KEY, WRAPPED_KEY
from marl_offline.errors import InputError


def team_of(env: Any, names: Iterable[str]) -> Team:
    """The team of anything with PettingZoo's `observation_space` and `action_space`."""
    agents = (
        Agent(
            name=str(name),
            observation=observation_space(env.observation_space(name)),
            action=action_space(env.action_space(name)),
        )
        for name in names
    )
    return Team(agents=tuple(agents))


def observation_space(space: Any) -> Space:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Box(shape=space.shape, dtype="uint8" if space.dtype == "uint8" else "float32")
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
    if isinstance(space, spaces.Box):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return Box(shape=space.shape, low=low, high=high)
    return _choices(space, "Actions")


def _choices(space: Any, what: str) -> Discrete | MultiDiscrete:
    if isinstance(space, spaces.Discrete):
        return Discrete(n=int(space.n), start=int(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(
            counts=tuple(space.nvec.ravel().tolist()),
            start=tuple(space.start.ravel().tolist()) if space.start.any() else 0,
            shape=space.shape,
        )
    raise InputError(f"{what} of the kind {type(space).__name__} are not supported.")
