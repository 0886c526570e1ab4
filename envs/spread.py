"""Cooperative navigation: N agents cover N landmarks without colliding.

Many copies step at once. Dynamics, observations and rewards equal mpe2's `simple_spread_v4`.
`variant="omar"` is the task behind the datasets of OMAR (Pan et al., 2022).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .arguments import require_counts, require_flags, require_render_mode
from .assignment import cheapest_assignment
from .parallel import ParallelTask

type Array = NDArray[Any]

MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]], float)
TIME_STEP = 0.1
VELOCITY_KEPT = 0.75
THRUST = 5.0
DIAMETER = 0.3
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 1e-3
OMAR_LANDMARK_CAP, OMAR_COLLISION_COST = 10.0, 5.0
PICTURE_SIDE, PICTURE_REACH = 320, 1.5  # pixels, and the distance from the centre to an edge
AGENT_COLOUR, LANDMARK_COLOUR, LANDMARK_RADIUS = (90, 90, 215), (64, 64, 64), 0.05
# Name: (whether landmarks are shared out, the chance of a random action)
SCRIPTS = {"medium": (False, 0.3), "expert": (True, 0.1), "noise_free_expert": (True, 0.0)}


class Spread:
    """Arguments are named as in mpe2. State arrays are `[xy, entity, copy]`."""

    behaviours = tuple(SCRIPTS)

    def __init__(
        self,
        N: int = 3,
        local_ratio: float | None = None,
        max_cycles: int = 25,
        continuous_actions: bool | None = None,
        render_mode: str | None = None,
        variant: str = "mpe2",
    ) -> None:
        if variant not in ("mpe2", "omar"):
            raise ValueError("variant must be mpe2 or omar")
        self.omar = variant == "omar"
        if self.omar and (local_ratio is not None or continuous_actions is False):
            raise ValueError("variant omar has no local_ratio, and always has continuous_actions")
        local_ratio = 0.5 if local_ratio is None else local_ratio
        continuous_actions = self.omar if continuous_actions is None else continuous_actions
        require_counts(N=N, max_cycles=max_cycles)
        require_flags(continuous_actions=continuous_actions)
        if not 0 <= local_ratio <= 1:
            raise ValueError("local_ratio must be between 0 and 1")
        require_render_mode(render_mode)
        self.count, self.local_ratio, self.max_cycles = N, local_ratio, max_cycles
        self.continuous, self.render_mode = continuous_actions, render_mode
        self.possible_agents = [f"agent_{index}" for index in range(N)]
        self.teammates = np.nonzero(~np.eye(N, dtype=bool))[1].reshape(N, N - 1)
        self.reach = 2 if self.omar and N > 3 else 1  # of the square in which everything starts
        # A continuous action has one number, from `least` to 1, for each direction.
        self.directions: Array = np.eye(2) if self.omar else MOVES
        self.least = -1 if self.omar else 0

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, (6 * self.count,), np.float32)

    def action_space(self, agent: str) -> spaces.Space:
        if self.continuous:
            return spaces.Box(self.least, 1, (len(self.directions),), np.float32)
        return spaces.Discrete(len(MOVES))

    def reset(self, seeds: Sequence[int]) -> dict[str, Array]:
        """Start one episode per seed. The first seed draws the whole batch."""
        places = np.random.default_rng(seeds[0]).uniform(-1, 1, (len(seeds), 2, self.count, 2))
        self.position, self.landmark = self.reach * places.transpose(1, 3, 2, 0).copy()
        self.velocity = np.zeros_like(self.position)
        self.cycle = 0
        return {"observations": self._observe()}

    def step(self, actions: Array) -> dict[str, Array]:
        """Take `[copy, agent, column]` actions."""
        push = actions @ self.directions if self.continuous else MOVES[actions[..., 0]]
        force = THRUST * push.T + self._contact()
        before, self.velocity = self.velocity, VELOCITY_KEPT * self.velocity + TIME_STEP * force
        self.position = self.position + TIME_STEP * (self.velocity if self.omar else before)
        self.cycle += 1
        observations = self._observe()
        return {
            "observations": observations,
            "rewards": self._rewards().T,
            "truncated": np.full(len(actions), self.cycle >= self.max_cycles),
        }

    def _rewards(self) -> Array:
        nearest = _length(self.to_landmarks).min(0)
        collisions = (self.gaps < DIAMETER).sum(1)
        if self.omar:
            closeness = 1 / np.maximum(nearest, 1 / OMAR_LANDMARK_CAP)
            return closeness.sum(0) - OMAR_COLLISION_COST * collisions
        return (self.local_ratio - 1) * nearest.sum(0) - self.local_ratio * collisions

    def _contact(self) -> Array:
        """Soft repulsion between overlapping agents, from the offsets last observed."""
        depth = np.zeros_like(self.gaps)
        near = (self.gaps < DIAMETER + 40 * CONTACT_MARGIN) & (self.gaps > 0)  # else below 1e-17
        gaps = self.gaps[near]
        depth[near] = np.logaddexp(0, (DIAMETER - gaps) / CONTACT_MARGIN) * CONTACT_MARGIN / gaps
        return -CONTACT_FORCE * (self.to_teammates * depth).sum(2)

    def _observe(self) -> Array:
        own = self.position[:, :, None]
        self.to_landmarks = self.landmark[:, None] - own
        self.to_teammates = self.position[:, self.teammates] - own
        self.gaps = _length(self.to_teammates)
        parts = [self.velocity[:, :, None], own, self.to_landmarks, self.to_teammates]
        seen = np.concatenate(parts, 2, dtype=np.float32).transpose(3, 1, 2, 0)
        pairs = np.zeros((len(seen), self.count, 3 * self.count, 2), np.float32)
        for axis in range(2):  # the tail stays zero: it is mpe2's silent communication channel
            pairs[:, :, : seen.shape[2], axis] = seen[..., axis]
        return pairs.reshape(len(seen), self.count, -1)

    def render(self) -> Array:
        """The first copy as an RGB picture."""
        axis = self.reach * np.linspace(-PICTURE_REACH, PICTURE_REACH, PICTURE_SIDE)
        pixels = np.stack(np.meshgrid(axis, -axis))[..., None]
        picture = np.full((PICTURE_SIDE, PICTURE_SIDE, 3), 255, np.uint8)
        for centres, radius, colour in (
            (self.position, DIAMETER / 2, AGENT_COLOUR),
            (self.landmark, LANDMARK_RADIUS, LANDMARK_COLOUR),
        ):
            picture[(_length(pixels - centres[:, None, None, :, 0]) < radius).any(-1)] = colour
        return picture

    def behaviour(self, name: str) -> Callable[[Array, np.random.Generator], Array]:
        """Steer to the nearest landmark (`medium`), or to the one of the cheapest assignment."""
        assign, noise = SCRIPTS[name]

        def act(observations: Array, rng: np.random.Generator) -> Array:
            copies, count = observations.shape[:2]
            offsets = observations[..., 4 : 4 + 2 * count].reshape(copies, count, count, 2)
            distances = _length(np.moveaxis(offsets, -1, 0))
            goals = cheapest_assignment(distances) if assign else distances.argmin(-1)
            to_goal = np.take_along_axis(offsets, goals[..., None, None], 2)[:, :, 0]
            error = to_goal - 0.35 * observations[..., :2]  # where coasting would leave it
            if self.continuous:
                actions = (error @ self.directions.T / 0.17).clip(self.least, 1)
                random = rng.uniform(self.least, 1, actions.shape)
            else:
                closeness = 2 * error @ MOVES.T - 0.17 * np.square(MOVES).sum(1)
                actions = closeness.argmax(-1)[..., None]
                random = rng.integers(len(MOVES), size=actions.shape)
            return np.where(rng.random((copies, count, 1)) < noise, random, actions)

        return act


def _length(vectors: Array) -> Array:
    return np.sqrt(np.square(vectors[0]) + np.square(vectors[1]))


def parallel_env(**arguments: Any) -> ParallelTask:
    """One copy of the task, behind PettingZoo's parallel interface."""
    return ParallelTask(Spread(**arguments), "spread")
