"""The one interface that every kind of environment is adapted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from marl_offline.data.spaces import Array
from marl_offline.data.team import Team


@dataclass
class Frame:
    """One moment in several episodes. Arrays are laid out as a dataset's, with copies for rows."""

    observations: Array
    present: Array
    legal: Array
    state: Array | None
    rewards: Array  # for the step that led here, as are the flags
    terminals: Array
    ended: Array  # [copy]; the episode is terminal if all `terminals` are set


Behaviour = Callable[[Frame, np.random.Generator], Array]


class Environment(ABC):
    """Plays up to `max_copies` episodes side by side."""

    team: Team
    max_copies: int
    origin: dict[str, Any]
    behaviours: tuple[str, ...] = ()

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Frame:
        """Start one episode for each seed."""

    @abstractmethod
    def step(self, actions: Array, running: Array) -> Frame:
        """Take `[copy, agent, column]` actions. Copies that are not `running` may hold anything."""

    def behaviour(self, name: str) -> Behaviour:
        """One of the scripted `behaviours`."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release what the adapter itself opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
