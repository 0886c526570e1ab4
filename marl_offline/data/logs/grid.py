"""Where each row of a table belongs: a slot for its episode and step, and an agent."""

import numpy as np

from marl_offline.data.io.limits import allocate
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.clock import one_second, step_numbers
from marl_offline.data.logs.closures import steps_lost
from marl_offline.data.logs.repeats import distinct_rows
from marl_offline.data.logs.rosters import find_roster
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError


class Grid:
    """Slots are in order. `last`, `gaps` and `closures` tell what comes after each of them."""

    def __init__(self, cells: Cells) -> None:
        self.cells, keys = cells, distinct_rows(cells)
        self.keys, steps = keys, step_numbers(cells, keys.times, keys.episodes)
        own = keys.sites, keys.site_labels
        if "site" not in cells:
            own = keys.episodes, keys.episode_labels
        self.roster = find_roster(cells, keys.agents, keys.agent_labels, own[0])
        self.agents, self.site_names = self.roster.agents, list(map(str, own[1]))

        order = np.lexsort((self.agents, steps, keys.episodes))
        new = np.append(True, (np.diff(keys.episodes[order]) != 0) | (np.diff(steps[order]) != 0))
        if (repeated := ~new[1:] & (np.diff(self.agents[order]) == 0)).any():
            self._refuse_both(*order[repeated.argmax() :][:2])
        rows = order[new]
        last = np.append(np.diff(keys.episodes[rows]) != 0, True)
        strides = np.where(last, 0, np.diff(steps[rows].astype(int), append=0))
        step, missing, lost = self._pauses(keys.times[rows], own[0][rows], strides)

        # An episode of a fixed length keeps a slot for a single lost step.
        held = (lost == 1) & ((cells.mapping.episode_steps or 0) > 1)
        logged = np.repeat(np.arange(len(rows)), 1 + held)
        self.lost = np.append(False, np.diff(logged) == 0)
        self.rows = rows[logged]  # one of each slot's, or for a lost step one from before it
        self.slots = np.empty(len(order), int)
        self.slots[order] = np.flatnonzero(~self.lost)[np.cumsum(new) - 1]
        self.times, self.sites = keys.times[self.rows] + step * self.lost, own[0][self.rows]
        self.last, self.first = last[logged], np.roll(last[logged], 1)
        self.gaps = ((lost > 0) & ~held)[logged]
        self.closures = (missing > lost)[logged] & ~self.gaps & ~self.lost
        counts = np.bincount(self.agents, minlength=len(self.roster.labels))
        self.rows_by_agent = np.split(np.argsort(self.agents, kind="stable"), counts.cumsum()[:-1])

    def _pauses(self, times: Array, sites: Array, strides: Array) -> tuple[float, Array, Array]:
        """The time between steps, the steps missing after each slot, and those that were lost."""
        mapping = self.cells.mapping
        stride = max(1, int(np.gcd.reduce(strides)))  # steps may be counted in frames or the like
        step, missing = stride * (mapping.period or 1), np.maximum(strides // stride - 1, 0)
        if mapping.longest_closure is not None:
            return step, missing, missing * (missing * step > mapping.longest_closure)
        if not mapping.period:
            return step, missing, missing
        second = one_second(self.cells, times)
        unit = second or 1
        return step, missing, steps_lost(times / unit, sites, missing, step / unit, bool(second))

    def _refuse_both(self, one: int, other: int) -> None:
        cells = self.cells
        hints = [
            f" The mapping's '{f}' is not set." for f in ("episode", "agent") if f not in cells
        ]
        if self.keys.times[one] != self.keys.times[other]:
            hints.append(" Rows that follow within half a 'period' are one step.")
        raise InputError(
            f"Both {cells.place(one)} and {cells.place(other)} are for {self.locate_row(one)}, "
            f"and they differ.{''.join(hints)}"
        )

    def locate(self, slot: int | np.integer) -> str:
        return self._moment(self.rows[slot])

    def locate_row(self, row: int) -> str:
        return f"{self._moment(row)}, agent {self.keys.agent_labels[self.keys.agents[row]]}"

    def _moment(self, row: int) -> str:
        keys, cells = self.keys, self.cells
        step = cells.column("step").iloc[row] if cells.mapping.period else int(keys.times[row])
        return f"episode {keys.episode_labels[keys.episodes[row]]}, step {step}"

    def spread(self, values: Array, empty: float = 0) -> Array:
        """`[slot, agent, ...]` from `[row, ...]`, with `empty` where there is no row."""
        dense = allocate((len(self.rows), len(self.rows_by_agent), *values.shape[1:]), values.dtype)
        if empty:
            dense[:] = empty
        dense[self.slots, self.agents] = values
        return dense

    def shared(self, field: str, values: Array) -> Array:
        """`[slot, value]` of what belongs to the team, from whichever rows of a step give it."""
        rows, columns = np.nonzero(given := ~self.cells.mapping.is_missing(values))
        joint = np.full((len(self.rows), values.shape[1]), np.nan)
        joint[self.slots[rows], columns] = values[rows, columns]
        differs = (given & ~np.isclose(joint[self.slots], values)).any(1)
        self.cells.refuse(differs, field, "differs from another agent's at the same step")
        return joint
