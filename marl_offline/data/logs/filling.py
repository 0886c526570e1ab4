"""Missing cells of a user's log are filled, and counted."""

from collections.abc import Sequence

import numpy as np

from marl_offline.data.building.steps import StepLog
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.spaces import Array
from marl_offline.data.text import listed
from marl_offline.errors import InputError

Names = Sequence[Sequence[str]]  # of each agent's columns, for the counts


class Filler:
    def __init__(self, mapping: LogMapping) -> None:
        self.mapping = mapping
        self.notes: list[str] = []
        self._steps: dict[str, list[Array]] = {}

    def count(self, name: str, steps: Array) -> None:
        """Record one filled cell at each of these steps."""
        if len(steps):
            self._steps.setdefault(name, []).append(steps)

    def carry(self, values: Array, seen: Array, names: Names, runs: Array, steps: Array) -> Array:
        """Fill `[row, agent, column]` holes in place with the agent's last value, and mark them.

        `runs` labels the rows that have one past, and `steps` are those that the rows count for.
        """
        holes = self.mapping.is_missing(values)
        if not holes.any():
            return holes
        due = seen[..., None] & (np.arange(values.shape[2]) < [[len(own)] for own in names])
        holes &= due
        if (holes == due).all():
            raise InputError(f"Every value of '{names[0][0]}' is missing.")
        for column in np.flatnonzero(holes.any((0, 1))).tolist():
            cells, known = values[..., column], seen & ~holes[..., column]
            latest = np.maximum.accumulate(np.where(known, np.arange(len(seen))[:, None], -1), 0)
            for agent in np.flatnonzero(holes[..., column].any(0)).tolist():
                name, rows = names[agent][column], np.flatnonzero(holes[:, agent, column])
                past = latest[rows, agent]
                cells[rows, agent] = cells[past, agent]
                if (first := (past < 0) | (runs[past] != runs[rows])).any():
                    own = cells[known[:, agent], agent]
                    if not len(own):
                        alike = [list(other[column : column + 1]) == [name] for other in names]
                        own = cells[known & alike]
                    cells[rows[first], agent] = np.median(own) if len(own) else 0
                self.count(name, steps[rows])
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
