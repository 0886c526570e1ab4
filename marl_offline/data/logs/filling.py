"""Missing cells of a user's log are filled, and counted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from marl_offline.data.building.steps import StepLog
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.spaces import Array
from marl_offline.data.text import listed
from marl_offline.errors import InputError

Names = Sequence[Sequence[str]]  # of each agent's columns, for the counts
EXACT_BITS = 4  # of the number of values in a median, so that few medians serve a long log
EARLIEST = 5  # values that stand in for a column before it has any


@dataclass
class Timeline:
    """When each row was logged."""

    steps: Array  # that the rows count for
    runs: Array  # the same for rows that have one past
    times: Array
    ends: Array  # the time at which the row's episode ends

    @property
    def horizons(self) -> Array:
        """The latest time that a row may know of: the end of the episode before, or of its own.

        An episode that goes on from another begins with that one's final observation.
        """
        fresh, rows = np.diff(self.runs, prepend=-1) != 0, np.arange(len(self.runs))
        firsts = np.maximum.accumulate(rows * (fresh | (self.ends != np.roll(self.ends, 1))))
        return self.ends[firsts - ~fresh[firsts]]


class Filler:
    def __init__(self, mapping: LogMapping) -> None:
        self.mapping = mapping
        self.notes: list[str] = []
        self._steps: dict[str, list[Array]] = {}

    def count(self, name: str, steps: Array) -> None:
        """Record one filled cell at each of these steps."""
        if len(steps):
            self._steps.setdefault(name, []).append(steps)

    def carry(self, values: Array, seen: Array, names: Names, timeline: Timeline) -> Array:
        """Fill `[row, agent, column]` holes in place with the agent's last value, and mark them.

        Without one, it is the median of what is known by the row's horizon. So nothing that a
        hold-out by time sets aside has a part in it.
        """
        holes = self.mapping.is_missing(values)
        if not holes.any():
            return holes
        due = seen[..., None] & (np.arange(values.shape[2]) < [[len(own)] for own in names])
        holes &= due
        if (holes == due).all():
            raise InputError(f"Every value of '{names[0][0]}' is missing.")
        runs, horizons = timeline.runs, timeline.horizons
        for column in np.flatnonzero(holes.any((0, 1))).tolist():
            cells, known = values[..., column], seen & ~holes[..., column]
            latest = np.maximum.accumulate(np.where(known, np.arange(len(seen))[:, None], -1), 0)
            for agent in np.flatnonzero(holes[..., column].any(0)).tolist():
                name, rows = names[agent][column], np.flatnonzero(holes[:, agent, column])
                past = latest[rows, agent]
                cells[rows, agent] = cells[past, agent]
                if (first := (past < 0) | (runs[past] != runs[rows])).any():
                    alike = [list(other[column : column + 1]) == [name] for other in names]
                    sources = known & (np.arange(len(names)) == agent), known & alike
                    fills = _medians(cells, sources, timeline.times, horizons[rows[first]])
                    cells[rows[first], agent] = fills
                self.count(name, timeline.steps[rows])
        return holes

    def successors(self, log: StepLog, filled: dict[str, Array], last: Array) -> None:
        """Fill a log's successors in place, so that they agree with the rows that were `filled`."""
        for name, holes in filled.items():
            given, seen = log.successors.get(name), log.steps["present"]
            if given is None or len(given) != len(holes) or given.size != holes.size:
                continue  # refused later, with the shapes
            after, values = given.reshape(holes.shape), log.steps[name].reshape(holes.shape)
            seen = seen.any(1, keepdims=True) if name == "state" else seen
            unknown = self.mapping.is_missing(after) & seen[..., None]
            if not (unknown.any() or holes.any()):
                continue
            goes_on = ~last[:, None] & np.roll(seen, -1, 0)
            unknown |= np.roll(holes, -1, 0) & goes_on[..., None]
            steps, agents, columns = np.nonzero(unknown)
            after[steps, agents, columns] = values[steps + goes_on[steps, agents], agents, columns]
            self.count(f"next_{name}", steps[last[steps]])

    def annotate(self, log: StepLog) -> None:
        log.fills = {name: np.concatenate(steps) for name, steps in self._steps.items()}
        if log.fills or self.mapping.missing is not None:
            log.sentinels = self.mapping.sentinels
        counts = [f"{len(steps):,} of '{name}'" for name, steps in log.fills.items()]
        said = [f"Missing cells of the log were filled: {listed(counts)}."] * bool(counts)
        log.notes = (*log.notes, *said, *self.notes)


def _medians(cells: Array, sources: Sequence[Array], times: Array, horizons: Array) -> Array:
    """For each horizon, the median up to it of the first mask of `cells` that has values then."""
    medians, values = np.full(len(horizons), np.nan), np.zeros(0)
    for source in sources:
        logged = times[np.nonzero(source)[0]]
        order = np.argsort(logged, kind="stable")
        values, counts = cells[source][order], np.searchsorted(logged[order], horizons, "right")
        coarse = np.maximum(np.frexp(counts)[1] - EXACT_BITS, 0)
        counts = (counts >> coarse << coarse) * np.isnan(medians)
        for count in np.unique(counts[counts > 0]):
            medians[counts == count] = np.median(values[:count])
        if not np.isnan(medians).any():
            return medians
    return np.nan_to_num(medians, nan=np.median(values[:EARLIEST]) if len(values) else 0)
