"""The one interface that every kind of environment is adapted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from marl_offline.data.building.rows import fit_width
from marl_offline.data.figures import Rule, figure_name, usual_rule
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
    figures: dict[str, Array]  # [copy, agent], or [copy, 1] for the team; NaN where not reported
    state: Array | None = None

    def of_agents(self, places: Sequence[int], source: Team, target: Team) -> Frame:
        """The agents of `source` at `places`, padded as `target` pads them."""
        names = ("observations", "present", "legal", "rewards", "terminals")
        own = {name: getattr(self, name).take(places, 1) for name in names}
        own["observations"] = fit_width(own["observations"], target.observation_width)
        own["legal"] = refit_masks(own["legal"], source, target)
        figures = {k: v[:, places] if v.shape[1] > 1 else v for k, v in self.figures.items()}
        return replace(self, figures=figures, **own)


def require_one_size(states: Iterable[Array | None]) -> None:
    if len({None if state is None else state.shape for state in states}) > 1:
        raise InputError("The environment's state() changes its size. Set store_state=false.")


def stacked(figures: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Each figure with a new first axis, and NaN where one of the dicts lacks it."""
    samples = {name: values for own in figures for name, values in own.items()}
    unreported = {name: np.full(values.shape, np.nan) for name, values in samples.items()}
    return {k: np.array([own.get(k, nan) for own in figures]) for k, nan in unreported.items()}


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
    asked_figures: Mapping[str, Rule] = {}  # keys of the infos, beside the well-known ones

    def rule(self, figure: str) -> Rule:
        """How an episode combines the values that its steps report."""
        asked = {figure_name(key): rule for key, rule in self.asked_figures.items()}
        return asked.get(figure, usual_rule(figure))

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
