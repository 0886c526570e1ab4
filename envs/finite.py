"""The base of small tasks. One rule gives both their steps and their exact model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .arguments import require_counts
from .parallel import ParallelTask

type Array = NDArray[Any]
Outcome = tuple[Array, Array, Array]  # the chance of each next state, the reward, and a terminal


class Model(NamedTuple):
    """A task as tables. Joint actions are numbered with the first agent as the highest digit."""

    transitions: Array  # [state, joint action, next state]; a terminal step's row is 0
    rewards: Array  # [state, joint action]
    start: Array  # [state]


class FiniteTask(ABC):
    """Agents share a reward, and their observations together tell the state.

    A script is `[convention, state, agent, choice]` probabilities. The team draws one convention
    for each episode, within which its agents choose independently.
    """

    render_mode = None

    def __init__(
        self, observations: Array, start: Array, scripts: dict[str, Array], max_cycles: int
    ) -> None:
        """`observations` is `[state, agent, width]`, and `start` has a weight for each state."""
        require_counts(max_cycles=max_cycles)
        self.observations, self.start = observations.astype(np.float32), start / start.sum()
        self.scripts, self.behaviours, self.max_cycles = scripts, tuple(scripts), max_cycles
        *_, self.count, self.choices = next(iter(scripts.values())).shape
        self.possible_agents = [f"agent_{index}" for index in range(self.count)]

    @abstractmethod
    def outcome(self, states: Array, actions: Array) -> Outcome:
        """What follows `[row]` states and `[row, agent]` actions."""

    def surely(self, states: Array) -> Array:
        """`[row, state]`: the distributions that are certain of `states`."""
        return np.arange(len(self.start)) == states[:, None]

    def joint_actions(self) -> Array:
        """`[joint action, agent]`."""
        return np.indices([self.choices] * self.count).reshape(self.count, -1).T

    def model(self) -> Model:
        """The exact model, without the time limit."""
        joint = self.joint_actions()
        shape = (len(self.start), len(joint))
        states, actions = np.indices(shape).reshape(2, -1)
        chances, rewards, terminal = self.outcome(states, joint[actions])
        transitions = np.where(terminal[:, None], 0.0, chances).reshape(*shape, -1)
        return Model(transitions, rewards.reshape(shape).astype(float), self.start)

    def joint_policy(self, own: Array) -> Array:
        """From independent `[..., agent, choice]` probabilities to `[..., joint action]`."""
        return own[..., np.arange(self.count), self.joint_actions()].prod(-1)

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(0, self.observations.max(), self.observations.shape[2:], np.float32)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(self.choices)

    def reset(self, seeds: Sequence[int]) -> dict[str, Array]:
        """Start one episode per seed. The first seed draws the whole batch."""
        self.rng, self.cycle = np.random.default_rng(seeds[0]), 0
        self.states = self.rng.choice(len(self.start), len(seeds), p=self.start)
        return {"observations": self.observations[self.states]}

    def step(self, actions: Array) -> dict[str, Array]:
        """Take `[copy, agent, 1]` actions."""
        chances, rewards, terminal = self.outcome(self.states, actions[..., 0])
        self.states = _draw(chances, self.rng)
        self.cycle += 1
        return {
            "observations": self.observations[self.states],
            "rewards": np.repeat(rewards[:, None].astype(float), self.count, 1),
            "terminated": terminal,
            "truncated": ~terminal & (self.cycle >= self.max_cycles),
        }

    def behaviour(self, name: str) -> Callable[[Array, np.random.Generator], Array]:
        script, conventions = self.scripts[name], np.zeros(0, int)

        def act(observations: Array, rng: np.random.Generator) -> Array:
            nonlocal conventions
            if self.cycle == 0 or not len(conventions):
                conventions = rng.integers(len(script), size=len(observations))
            return _draw(script[conventions, self.states], rng)[..., None]

        return act

    @classmethod
    def parallel_env(cls, **arguments: Any) -> ParallelTask:
        """One copy of the task, behind PettingZoo's parallel interface."""
        return ParallelTask(cls(**arguments), cls.__name__)


def with_noise(script: Array, noise: float) -> Array:
    """Each agent acts at random with chance `noise`."""
    return (1 - noise) * script + noise / script.shape[-1]


def _draw(chances: Array, rng: np.random.Generator) -> Array:
    bounds = chances.cumsum(-1)[..., :-1]
    return (bounds <= rng.random((*chances.shape[:-1], 1))).sum(-1)
