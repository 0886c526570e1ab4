"""Four Rooms (Sutton, Precup and Singh, 1999): one agent walks to a goal, which pays 1."""

import numpy as np

from .arguments import require_flags
from .finite import Array, FiniteTask, Outcome, with_noise

PLAN = """
#############
#.....#....G#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
##.####.....#
#.....###.###
#.....#.....#
#.....#.....#
#...........#
#S....#.....#
#############
"""
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])  # up, down, left, right
DOWN, ROOM_SIDE = 1, 5
RANDOM_EPISODES_PER_EXPERT = 9


class FourRooms(FiniteTask):
    """The agent sees its cell, one-hot. A move into a wall leaves it where it is."""

    def __init__(self, random_start: bool = False, max_cycles: int = 100) -> None:
        require_flags(random_start=random_start)
        plan = np.array([list(row) for row in PLAN.split()])
        self.floor = plan != "#"
        cells, marks = np.argwhere(self.floor), plan[self.floor]
        numbers = self.floor.cumsum().reshape(plan.shape) - 1
        aims = tuple((cells[:, None] + MOVES).transpose(2, 0, 1))
        self.neighbours = np.where(self.floor[aims], numbers[aims], numbers[self.floor][:, None])
        self.goal = marks == "G"

        expert = np.eye(len(MOVES))[self._distances()[self.neighbours].argmin(1)][None, :, None]
        random = with_noise(expert, 1)
        gapped = random.copy()
        gapped[0, (cells <= ROOM_SIDE).all(1), 0, DOWN] = 0  # in the upper left room
        scripts = {
            "expert": expert,
            "mixed": np.concatenate([expert, *[random] * RANDOM_EPISODES_PER_EXPERT]),
            "missing_action": gapped / gapped.sum(-1, keepdims=True),
        }
        start = ~self.goal if random_start else marks == "S"
        super().__init__(np.eye(len(cells))[:, None], start, scripts, max_cycles)

    def outcome(self, states: Array, actions: Array) -> Outcome:
        following = self.neighbours[states, actions[:, 0]]
        return self.surely(following), self.goal[following], self.goal[following]

    def _distances(self) -> Array:
        distances = np.where(self.goal, 0, np.inf)
        while np.isinf(distances).any():
            distances = np.minimum(distances, 1 + distances[self.neighbours].min(1))
        return distances


parallel_env = FourRooms.parallel_env
