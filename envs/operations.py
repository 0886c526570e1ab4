"""What the noisy tasks without an end have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .arguments import require_counts, require_render_mode

type Array = NDArray[Any]
Script = Callable[[Array, np.random.Generator], Array]

MEDIUM_RANDOM_SHARE = 0.3


class Operation(ABC):
    """A process that the logger has run for `warm_up` steps when an episode begins.

    `rng` draws the outside world. Its draws must not depend on actions, so that policies which
    play one seed meet the same demand, prices and weather.
    """

    behaviours = ("logger", "medium", "expert")
    width: int  # of an observation

    def __init__(
        self, agents: list[str], max_cycles: int, warm_up: int, render_mode: str | None
    ) -> None:
        require_counts(max_cycles=max_cycles)
        if type(warm_up) is not int or warm_up < 0:
            raise ValueError("warm_up must be a whole number, 0 or more")
        require_render_mode(render_mode)
        self.possible_agents, self.render_mode = agents, render_mode
        self.max_cycles, self.warm_up = max_cycles, warm_up

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, (self.width,), np.float32)

    def reset(self, seeds: Sequence[int]) -> dict[str, Any]:
        """Start one episode per seed. The first seed draws the whole batch."""
        self.rng, self.clock = np.random.default_rng(seeds[0]), 0
        logger_rng = self.rng.spawn(1)[0]
        self._open((len(seeds), len(self.possible_agents)))
        self.frame = self._observe()
        for _ in range(self.warm_up):
            self.step(self.logger(self.frame["observations"], logger_rng))
        return self.frame

    def step(self, actions: Array) -> dict[str, Any]:
        """Take `[copy, agent, 1]` actions. Each agent has its own reward and cost."""
        rewards, costs = self._advance(actions[..., 0])
        self.clock += 1
        self.frame = self._observe()
        return self.frame | {
            "rewards": rewards,
            "truncated": np.full(len(actions), self.clock >= self.warm_up + self.max_cycles),
            "figures": {"cost": costs},
        }

    def behaviour(self, name: str) -> Script:
        """Every script decides for an agent from that agent's observation alone."""
        return {"logger": self.logger, "medium": self.medium, "expert": self.expert}[name]

    def medium(self, observations: Array, rng: np.random.Generator) -> Array:
        return self._disturbed(self.expert, MEDIUM_RANDOM_SHARE, observations, rng)

    def _disturbed(
        self, script: Script, share: float, observations: Array, rng: np.random.Generator
    ) -> Array:
        """The script's actions, with a share of them replaced by random ones."""
        replaced = rng.random((*observations.shape[:2], 1)) < share
        return np.where(replaced, self._random(observations, rng), script(observations, rng))

    @abstractmethod
    def logger(self, observations: Array, rng: np.random.Generator) -> Array:
        """The controller that is in service."""

    @abstractmethod
    def expert(self, observations: Array, rng: np.random.Generator) -> Array:
        """A strong controller, which leaves nothing to chance."""

    @abstractmethod
    def _random(self, observations: Array, rng: np.random.Generator) -> Array:
        """Legal actions, all equally likely."""

    @abstractmethod
    def _open(self, shape: tuple[int, int]) -> None:
        """Set the state of `[copy, agent]` before the warm-up."""

    @abstractmethod
    def _advance(self, actions: Array) -> tuple[Array, Array]:
        """Move the state on. Actions, rewards and costs are `[copy, agent]`."""

    @abstractmethod
    def _observe(self) -> dict[str, Array]:
        """The `observations`, and `legal` if there are masks."""


class Drift:
    """Normal noise around 0, whose correlation falls to 1/e in `steps` draws."""

    def __init__(
        self, rng: np.random.Generator, shape: tuple[int, ...], deviation: float, steps: float
    ) -> None:
        self.rng, self.deviation, self.kept = rng, deviation, np.exp(-1 / steps)
        self.value = rng.normal(0, deviation, shape)

    def draw(self) -> Array:
        fresh = self.rng.normal(0, self.deviation, self.value.shape)
        self.value = self.kept * self.value + np.sqrt(1 - self.kept**2) * fresh
        return self.value

    def factor(self) -> Array:
        """A draw as a log-normal factor, whose mean is 1."""
        return np.exp(self.draw() - self.deviation**2 / 2)


def random_choices(legal: Array, rng: np.random.Generator) -> Array:
    return (rng.random(legal.shape) * legal).argmax(-1)[..., None]


def columns(*parts: Array | float) -> Array:
    """Observations from parts that broadcast to `[copy, agent]`."""
    return np.stack(np.broadcast_arrays(*parts), -1, dtype=np.float32)


def dial(time: int, period: int) -> tuple[float, float]:
    """A time of the day or week as a sine and a cosine."""
    angle = 2 * np.pi * (time % period) / period
    return np.sin(angle), np.cos(angle)


def read_dial(sine: Array, cosine: Array, period: int) -> Array:
    return np.rint(np.arctan2(sine, cosine) * period / (2 * np.pi)).astype(int) % period


def numbered(kinds: Sequence[str], count: int) -> list[str]:
    """Names that go through `kinds`, and then through them again with -2, -3 and so on."""
    rounds = (divmod(index, len(kinds)) for index in range(count))
    return [kinds[kind] + (f"-{lap + 1}" if lap else "") for lap, kind in rounds]
