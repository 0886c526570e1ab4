"""A grid of junctions. A step is 10 seconds, and amounts are vehicles.

An approach is named by the heading of its traffic. It has two lanes: one for going ahead or
right, and one for turning left. Each phase gives green to one lane of two opposite approaches.
"""

import numpy as np

from .operations import Array

STEP_SECONDS = 10
EASTBOUND, SOUTHBOUND, WESTBOUND, NORTHBOUND = range(4)  # a right turn adds 1
HEADINGS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])  # (row, column)
AHEAD, LEFT = range(2)
AVENUE, AVENUE_LEFT, STREET, STREET_LEFT = PHASES = range(4)  # avenues run east and west
PHASE_OF_LANE = np.array([[AVENUE, AVENUE_LEFT], [STREET, STREET_LEFT]] * 2)  # [approach, lane]

ENTERING = np.array([600, 300] * 2) * STEP_SECONDS / 3600  # from vehicles an hour, by heading
TURNING = np.array([0.1, 0.2] * 2)  # to each side, so that every block carries what enters
FULL_FLOW, FIRST_FLOW = 5, 3  # of a lane in a step: 1,800 an hour, less 4 s when the lights change
TRAVEL_STEPS, ROOM = 3, 40  # of an approach between two junctions
SHORTEST_GREEN = np.array([2, 1, 2, 1])  # in steps; people cross beside the traffic going ahead
LONG_RED, LONGEST_RED = 6, 12  # in steps
# The columns of an observation
QUEUES, ARRIVING, FOLLOWING, EXITS = slice(0, 8), slice(8, 12), slice(12, 16), slice(16, 20)
GREEN_PHASE, RED_SECONDS, GREEN_SECONDS = slice(20, 24), slice(24, 28), 28


class Roads:
    """Junctions are numbered row by row. Arrays are `[junction, heading]`."""

    def __init__(self, rows: int, columns: int) -> None:
        self.shape = (rows, columns)
        self.places = np.indices(self.shape).reshape(2, -1).T
        beyond = self.places[:, None] + HEADINGS
        self.leaves = ((beyond < 0) | (beyond >= self.shape)).any(-1)
        self.enters = np.roll(self.leaves, 2, 1)
        self._next = np.where(self.leaves, 0, beyond @ (columns, 1))
        self._previous = np.roll(self._next, 2, 1)

    def downstream(self, values: Array) -> Array:
        """For each exit, the value of the approach that it leads to, or 0 off the grid."""
        return values[:, self._next, np.arange(4)] * ~self.leaves

    def upstream(self, values: Array) -> Array:
        """For each approach, the value of the exit that feeds it, or 0 off the grid."""
        return values[:, self._previous, np.arange(4)] * ~self.enters


def by_phase(lanes: Array) -> Array:
    """`[..., approach, lane]` as `[..., side, phase]`: the two lanes that each phase serves."""
    return lanes.reshape(*lanes.shape[:-2], 2, len(PHASES))


def legal_phases(observations: Array) -> Array:
    """A green lasts its least time. Then a queue that has had red for too long must be served."""
    green, red = observations[..., GREEN_PHASE] > 0, observations[..., RED_SECONDS]
    queues = observations[..., QUEUES]
    overdue = (red >= LONGEST_RED * STEP_SECONDS) & (queues[..., :4] + queues[..., 4:] > 0)
    longest = np.arange(len(PHASES)) == (red * overdue).argmax(-1)[..., None]
    held = observations[..., GREEN_SECONDS] < SHORTEST_GREEN[green.argmax(-1)] * STEP_SECONDS
    return np.where(held[..., None], green, longest | ~overdue.any(-1, keepdims=True))
