"""Grid navigation: N agents win once each of N landmarks has an agent of its own nearby.

This is the task behind the `cn` datasets of ODIS (Zhang et al., 2023).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .arguments import require_counts, require_render_mode
from .assignment import cheapest_assignment
from .parallel import ParallelTask
from .pictures import GridPicture

type Array = NDArray[Any]

MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # stay, north, south, west, east
REACH = 2  # cells along each axis
NEARBY = np.indices((2 * REACH + 1,) * 2).reshape(2, -1).T - REACH
CELLS_AT_ONCE = 1 << 20  # bounds the memory that drawing starts takes
TRIAL_STARTS, LEAST_USABLE_STARTS = 100, 10
AGENT_COLOUR, LANDMARK_COLOUR, REACH_COLOUR = (90, 90, 215), (64, 64, 64), (225, 240, 225)
RANDOM_MOVES = {"medium": 0.9, "expert": 0.05}


class Navigation:
    """`agents` and `landmarks` are `[copy, entity, (row, column)]`, counted from 1."""

    behaviours = tuple(RANDOM_MOVES)

    def __init__(
        self,
        N: int = 2,
        size: int | None = None,
        max_cycles: int = 50,
        render_mode: str | None = None,
    ) -> None:
        require_counts(N=N, max_cycles=max_cycles)
        self.size = max(6, 2 * N + 2) if size is None else size
        require_counts(size=self.size)
        require_render_mode(render_mode)
        self.count, self.max_cycles, self.render_mode = N, max_cycles, render_mode
        self.possible_agents = [f"agent_{index}" for index in range(N)]
        self.cells = np.indices((self.size, self.size)).reshape(2, -1).T + 1
        self.seen_in_order = np.array(
            [[own, *(other for other in range(2 * N) if other != own)] for own in range(N)]
        )
        if not self._has_room():
            raise ValueError(f"size {self.size} leaves no room for {N} landmarks out of reach")

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(1, self.size, (4 * self.count,), np.float32)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(len(MOVES))

    def reset(self, seeds: Sequence[int]) -> dict[str, Array]:
        """Start one episode per seed. The first seed draws the whole batch."""
        rng = np.random.default_rng(seeds[0])
        places, usable = np.empty((len(seeds), 2 * self.count, 2), int), np.zeros(len(seeds), bool)
        while len(copies := np.flatnonzero(~usable)[: 1 + CELLS_AT_ONCE // len(self.cells)]):
            places[copies], usable[copies] = self._draw(len(copies), rng)
        return self.start_from(places)

    def start_from(self, state: Array) -> dict[str, Array]:
        """Start one episode from each global state."""
        self.agents, self.landmarks = np.split(state.reshape(len(state), -1, 2).astype(int), 2, 1)
        self.cycle = 0
        return self._frame()

    def step(self, actions: Array) -> dict[str, Array]:
        """Take `[copy, agent, 1]` actions. A move off the grid stays."""
        wanted = (self.agents + MOVES[actions[..., 0]]).clip(1, self.size)
        contested = (_gaps(wanted, wanted) == 0).sum(2, keepdims=True) > 1
        self.agents = np.where(contested, self.agents, wanted)
        self.cycle += 1
        won = self._won()
        return self._frame() | {
            "rewards": np.repeat(won[:, None], self.count, 1).astype(float),
            "terminated": won,
            "truncated": ~won & (self.cycle >= self.max_cycles),
            "won": won,
        }

    def _has_room(self) -> bool:
        """Whether enough of the agents' starts leave room for the landmarks."""
        if len(self.cells) >= self.count * (len(NEARBY) + 1):
            return True
        return self._draw(TRIAL_STARTS, np.random.default_rng(0))[1].sum() >= LEAST_USABLE_STARTS

    def _in_reach(self, places: Array) -> Array:
        """`[copy, cell]`: whether any of the `[copy, entity]` places reaches the cell."""
        nearby = (places[:, :, None] + NEARBY).clip(1, self.size) - 1
        reached = np.zeros((len(places), len(self.cells)), bool)
        reached[np.arange(len(places))[:, None, None], nearby @ (self.size, 1)] = True
        return reached

    def _draw(self, copies: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Agents, then landmarks, on distinct cells; and whether the landmarks found room."""
        agents = self.cells[rng.random((copies, len(self.cells))).argsort(1)[:, : self.count]]
        in_reach = self._in_reach(agents)
        landmarks = self.cells[(in_reach + rng.random(in_reach.shape)).argsort(1)[:, : self.count]]
        return np.concatenate([agents, landmarks], 1), (~in_reach).sum(1) >= self.count

    def _won(self) -> Array:
        near = _gaps(self.agents, self.landmarks) <= REACH
        won = np.all(near.any(1) & near.any(2), axis=1)  # few copies are left to match
        own = cheapest_assignment(~near[won])
        won[won.copy()] = np.take_along_axis(near[won], own[..., None], 2).all((1, 2))
        return won

    def _frame(self) -> dict[str, Array]:
        places = np.concatenate([self.agents, self.landmarks], 1, dtype=np.float32)
        return {
            "observations": places[:, self.seen_in_order].reshape(len(places), self.count, -1),
            "legal": self._legal(self.agents),
            "state": places.reshape(len(places), -1),
        }

    def _legal(self, agents: Array) -> Array:
        after = agents[:, :, None] + MOVES
        return ((after >= 1) & (after <= self.size)).all(-1)

    def render(self) -> Array:
        """The first copy as an RGB picture, with the cells in reach of a landmark shaded."""
        shaded = self._in_reach(self.landmarks[:1]).reshape(self.size, self.size, 1)
        picture = GridPicture(np.where(shaded, REACH_COLOUR, 255))
        for agent in self.agents[0]:
            picture.disc(agent - 1, 0.4, AGENT_COLOUR)
        for landmark in self.landmarks[0]:
            picture.disc(landmark - 1, 0.18, LANDMARK_COLOUR)
        return picture.pixels

    def behaviour(self, name: str) -> Callable[[Array, np.random.Generator], Array]:
        """Share out the landmarks so that the longest walk is short, and walk."""
        noise = RANDOM_MOVES[name]

        def act(observations: Array, rng: np.random.Generator) -> Array:
            state = observations[:, 0].reshape(len(observations), -1, 2).astype(int)
            agents, landmarks = np.split(state, 2, 1)
            own = cheapest_assignment(_walk(agents[:, :, None], landmarks[:, None]) ** 4)
            goals = np.take_along_axis(landmarks, own[..., None], 1)
            left = _walk(agents[:, :, None] + MOVES, goals[:, :, None])
            chance = rng.random(left.shape)  # breaks ties, so that a collision does not last
            costs = np.where(rng.random((*own.shape, 1)) < noise, 0, left) + chance
            return np.where(self._legal(agents), costs, np.inf).argmin(-1)[..., None]

        return act


def _gaps(these: Array, those: Array) -> Array:
    """`[copy, this, that]`: the distance along the axis on which it is larger."""
    rows, columns = (abs(these[:, :, None, axis] - those[:, None, :, axis]) for axis in range(2))
    return np.maximum(rows, columns)


def _walk(places: Array, landmarks: Array) -> Array:
    """The steps until a landmark is in reach."""
    return np.maximum(abs(places - landmarks) - REACH, 0).sum(-1)


def parallel_env(**arguments: Any) -> ParallelTask:
    """One copy of the task, behind PettingZoo's parallel interface."""
    return ParallelTask(Navigation(**arguments), "navigation")
