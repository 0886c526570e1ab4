"""The one interface that every kind of environment is adapted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from marl_offline.data.building.rows import fit_width
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.data.transforms.alignment import refit_masks
from marl_offline.errors import InputError
from marl_offline.rollout.environments.options import MAX_EPISODE_STEPS


@dataclass
class Frame:
    """One moment in several episodes. Arrays are laid out as a dataset's, with copies for rows."""

    observations: Array
    present: Array
    legal: Array
    rewards: Array  # for the step that led here, as are the flags
    terminals: Array
    ended: Array  # [copy]; the episode is terminal if all `terminals` are set
    won: Array  # [copy] 0 or 1, or NaN where the task names no winner
    state: Array | None = None

    def of_agents(self, places: Sequence[int], source: Team, target: Team) -> "Frame":
        """The agents of `source` at `places`, padded as `target` pads them."""
        names = ("observations", "present", "legal", "rewards", "terminals")
        own = {name: getattr(self, name).take(places, 1) for name in names}
        own["observations"] = fit_width(own["observations"], target.observation_width)
        own["legal"] = refit_masks(own["legal"], source, target)
        return replace(self, **own)


def require_one_size(states: Iterable[Array | None]) -> None:
    if len({None if state is None else state.shape for state in states}) > 1:
        raise InputError("The environment's state() changes its size. Set store_state=false.")


# Takes a frame and the `[copy]` flags of those that move now; gives `[copy, agent, column]`.
Behaviour = Callable[[Frame, Array, np.random.Generator], Array]


class Environment(ABC):
    """Plays up to `max_copies` episodes side by side."""

    team: Team
    everyone: Team  # the team, and any agents that follow a fixed policy
    max_copies: int
    origin: dict[str, Any]
    max_episode_steps = MAX_EPISODE_STEPS
    behaviours: tuple[str, ...] = ()
    references: dict[str, Any] | None = None  # the returns that score 0 and 100, and their source
    lockstep = False  # whether `step` moves the copies that are not running too

    @abstractmethod
    def reset(self, seeds: Sequence[int], with_state: bool = False) -> Frame:
        """Start one episode for each seed."""

    @abstractmethod
    def step(self, actions: Array, running: Array) -> Frame:
        """Take `[copy, agent, column]` actions. Copies that are not `running` may hold anything."""

    @abstractmethod
    def render(self) -> Any:
        """A picture of the first copy, if the environment draws one."""

    def behaviour(self, name: str) -> Behaviour:
        """One of the scripted `behaviours`."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release what was opened for this object. An instance that was handed in stays open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
