"""The episodes of a table, from its labels, end flags and pauses, and from `episode_steps`."""

import numpy as np

from marl_offline.data.building.endings import ONGOING, closed_ends
from marl_offline.data.dataset import Ending
from marl_offline.data.logs.boundaries import log_ends
from marl_offline.data.logs.clock import SET_PERIOD
from marl_offline.data.logs.slots import Slots
from marl_offline.data.spaces import Array


class Episodes:
    """`ends` is `[step]`, and `stops` marks the slots that the next slot does not go on from."""

    def __init__(self, slots: Slots) -> None:
        self.slots, grid, kept = slots, slots.grid, ~slots.final
        length = slots.cells.mapping.episode_steps
        self.terminated, truncated = self._flag("terminated"), self._flag("truncated")
        if length and truncated is None:  # so that a shorter rest is unfinished
            truncated = np.zeros_like(slots.acted[kept])
        playing = (slots.acted | (slots.watched & ~slots.acted.any(1, keepdims=True)))[kept]
        flags = self.terminated, truncated, playing
        reset = np.zeros_like(kept)  # a flag and then a pause
        reset[kept] = (grid.gaps | grid.closures)[kept] & (log_ends(*flags, None)[0] != ONGOING)
        last = grid.last | np.roll(slots.final, -1) | reset
        self.stops = grid.last | grid.gaps | reset
        self.ends, notes = log_ends(*flags, last[kept])
        self.notes = [*notes, *self._pause_notes(~last)]
        outages = (grid.gaps & ~last)[kept]
        self.ends[outages] = Ending.CUT
        if length:
            self.ends = _in_pieces(self.ends, length)
        else:
            self._cut_rests(outages)

    def _flag(self, name: str) -> Array | None:
        """`[step, agent]`, if the table has that column."""
        slots, final = self.slots, self.slots.final
        if name not in slots.cells:
            return None
        flag = slots.grid.spread(slots.cells.flags(name, slots.seen))
        flag[np.roll(final, -1)] |= flag[final]  # beside the final observation
        return flag[~final]

    def _cut_rests(self, outages: Array) -> None:
        """What follows an outage has only part of a return. Its terminal step stays one."""
        last = np.flatnonzero(self.ends != ONGOING)
        rests = last[1:][outages[last[:-1]]]
        if self.terminated is not None:
            self.terminated[rests[self.ends[rests] == Ending.TERMINAL]] = True
        self.ends[rests] = Ending.CUT

    def _pause_notes(self, going: Array) -> list[str]:
        grid, mapping, notes = self.slots.grid, self.slots.cells.mapping, []
        if (gaps := grid.gaps & going).any():
            rest = "" if mapping.episode_steps else ", as does its rest"
            notes.append(
                f"Steps are missing in {gaps.sum():,} places, first after "
                f"{grid.locate(gaps.argmax())}. Each gap ends an episode, which counts as "
                f"unfinished{rest}."
            )
            if mapping.period:
                notes[-1] += " If these are closed times, set the mapping's 'longest_closure'."
            elif gaps.mean() > 0.5:
                notes[-1] += f" If the steps are times, {SET_PERIOD}."
        if (closed := grid.closures & going).any():
            notes.append(
                f"{closed.sum():,} pauses are taken as closed times, which episodes run through, "
                f"first after {grid.locate(closed.argmax())}."
            )
        if grid.lost.any():
            notes.append(
                f"{grid.lost.sum():,} single steps are lost, first after "
                f"{grid.locate(grid.lost.argmax())}. Each counts with its episode's mean reward, "
                "and nothing is learned from it."
            )
        return notes


def _in_pieces(ends: Array, steps: int) -> Array:
    """Time out after every `steps` steps, also where an episode is cut at that very step."""
    ends = closed_ends(ends, steps)
    last = np.flatnonzero(ends != ONGOING)
    ends[last[(np.diff(last, prepend=-1) == steps) & (ends[last] == Ending.CUT)]] = Ending.TIMEOUT
    return ends
