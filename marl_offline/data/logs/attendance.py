"""Why an agent is absent: its site lacks it, it has left, it waits, or its row is lost."""

import numpy as np

from marl_offline.data.building.endings import ONGOING
from marl_offline.data.spaces import Array


class Attendance:
    """`member` and `idle` are `[step, agent]`. An idle member has left, or waits for its turn.

    `places` holds `[step]` labels of where the steps were logged, from the widest to the narrowest.
    """

    def __init__(
        self, acted: Array, terminated: Array | None, ends: Array, places: tuple[Array, ...] = ()
    ) -> None:
        self.acted, self.episodes = acted, np.append(0, np.cumsum(ends[:-1] != ONGOING))
        self.places = places or (self.episodes,)
        starts = np.flatnonzero(np.diff(self.episodes, prepend=-1))
        self.member = np.logical_or.reduceat(acted, starts)[self.episodes]
        self.idle = np.zeros_like(acted)
        if acted.all():
            return
        waiting = acted.sum(1).max() == 1 < self.member.sum(1).max()  # agents take turns
        for labels in places:
            self.member |= _between(acted, labels)
        left = terminated is not None and _left(acted, terminated, starts[self.episodes])
        self.idle = self.member & ~acted & (left | waiting)

    @property
    def due(self) -> Array:
        return self.member & ~self.idle


def _between(acted: Array, labels: Array) -> Array:
    """From each agent's first action under a label to its last."""
    order = np.argsort(labels, kind="stable")
    own, places = acted[order], labels[order, None]
    before = np.maximum.accumulate(np.where(own, places, -1), 0)
    after = np.minimum.accumulate(np.where(own, places, places[-1] + 1)[::-1], 0)[::-1]
    return (before == after)[np.argsort(order)]


def _left(acted: Array, terminated: Array, starts: Array) -> Array:
    """Where the last that an agent logged in its episode was its own `terminated`."""
    steps = np.arange(len(starts))[:, None]
    over = (terminated | ~acted).all(1, keepdims=True)  # the whole team's flag
    own = terminated & (acted | ~over)
    flagged, latest = (np.maximum.accumulate(np.where(f, steps, -1), 0) for f in (own, acted))
    return (flagged >= latest) & (flagged >= starts[:, None])
