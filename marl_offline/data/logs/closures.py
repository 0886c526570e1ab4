"""Which pauses in a log are closed times, such as nights, Sundays and holidays."""

import numpy as np

from marl_offline.data.io.limits import check_memory
from marl_offline.data.spaces import Array

HOUR, DAY = 3600, 86400
UNITS = (900, 1800, *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 24)))
PLAIN_CYCLES = (7, 24, 48, 96, 168, 336, 672)  # steps in which a log without dates may repeat
HOLIDAY_DAYS = 2  # and one more where several sites agree


def steps_lost(times: Array, sites: Array, missing: Array, step: float, in_seconds: bool) -> Array:
    """Of the `missing` steps after each slot, the number that no closed time explains."""
    if not missing.any() or (in_seconds and step > DAY):
        return missing
    fitting = (unit for unit in (step, *UNITS) if unit >= max(step, UNITS[0]) and not DAY % unit)
    unit = next(fitting) if in_seconds else step
    week = 7 * DAY / unit if in_seconds else max(PLAIN_CYCLES)
    pauses = _Pauses(times, sites, missing, unit, unit == step, longest=2 * week)
    if in_seconds:
        left = pauses.unexplained_by_calendar()
    else:
        left = pauses.count(~np.any([pauses.regular(cycle) for cycle in PLAIN_CYCLES], 0))
    lost = missing.copy()
    lost[pauses.slots] = left if unit == step else np.where(left, missing[pauses.slots], 0)
    return lost


class _Pauses:
    """Time in ticks of one `unit`, and each tick that is missing from a pause up to `longest`."""

    def __init__(
        self, times: Array, sites: Array, missing: Array, unit: float, exact: bool, longest: float
    ) -> None:
        self.unit, self.sites = unit, sites
        self.logged = _rounded(times / unit, sites) if exact else (times // unit).astype(int)
        spans = missing if exact else (np.diff(self.logged, append=0) - 1) * (missing > 0)
        self.slots = np.flatnonzero((spans > 0) & (spans <= longest))
        self.spans = spans[self.slots]
        check_memory(100 * int(self.spans.sum()))
        self.pause = np.repeat(np.arange(len(self.slots)), self.spans)
        ahead = np.arange(len(self.pause)) - (np.cumsum(self.spans) - self.spans)[self.pause] + 1
        self.depths = ahead - 1, self.spans[self.pause] - ahead  # ticks from each end of the pause
        before = self.slots[self.pause]
        self.ticks, self.times = self.logged[before] + ahead, times[before] + ahead * unit
        self.owners = sites[before]
        self.silent = ~np.isin(self.ticks, self.logged)  # at every site

    def count(self, ticks: Array) -> Array:
        return np.bincount(self.pause[ticks], minlength=len(self.slots))

    def regular(self, cycle: int, expected: Array | bool = False) -> Array:
        """The ticks at a time of the cycle when their site, or the whole log, is mostly silent.

        That takes two pauses, or one where it is `expected`. Long outages are no evidence.
        """
        brief = self.spans[self.pause] < cycle
        found = np.zeros(len(self.ticks), bool)
        for sites, owners, evidence in (
            (self.sites, self.owners, brief),
            (0 * self.sites, 0 * self.owners, brief & self.silent),
        ):
            asked = owners * cycle + self.ticks % cycle
            closed = _tally(owners[evidence], self.ticks[evidence], cycle, asked)
            found |= (closed > _tally(sites, self.logged, cycle, asked)) & (closed + expected > 1)
        return found

    def unexplained_by_calendar(self) -> Array:
        """For each pause, the ticks that are neither regular nor part of a holiday."""
        day, spans = round(DAY / self.unit), self.spans
        overnight = (self.count(self.times % DAY // HOUR == 3) > 0) & (spans >= day / 4)
        nightly = self.regular(day, overnight[self.pause])
        weekend = ((self.times // DAY + 3) % 7 >= 5) & (spans >= day)[self.pause]
        odd = ~(nightly | self.regular(7 * day, weekend))

        off = self.count(odd & self.silent)
        days = off * spans // (day * np.maximum(self.count(~nightly), 1))
        at_night = [self.count(nightly & (depth * self.unit <= HOUR)) for depth in self.depths]
        whole = (spans % day == 0) | np.all(at_night, 0)
        most = HOLIDAY_DAYS + (self.sites != self.sites[0]).any()
        left = self.count(odd) - off * (whole & (days >= 1) & (days <= most))
        # Opening hours vary a little, and move by an hour when clocks change.
        return np.where((left * self.unit <= HOUR) & (5 * left <= spans), 0, left)


def _rounded(ticks: Array, sites: Array) -> Array:
    """Whole ticks, centred on the moment at which each site usually logs, despite jitter."""
    turns = np.exp(2j * np.pi * (ticks % 1))
    usual = np.angle(turns.sum())
    turns *= np.exp(-1j * usual)
    own = np.arctan2(np.bincount(sites, turns.imag), np.bincount(sites, turns.real))
    return np.rint(ticks - (usual + own[sites]) / (2 * np.pi)).astype(int)


def _tally(sites: Array, ticks: Array, cycle: int, asked: Array) -> Array:
    """How many distinct ticks there are for each `asked` site and time of the cycle."""
    order = np.lexsort((ticks, sites))
    sites, ticks = sites[order], ticks[order]
    new = (np.diff(sites, prepend=-1) != 0) | (np.diff(ticks, prepend=0) != 0)
    keys = np.sort((sites * cycle + ticks % cycle)[new])
    return np.searchsorted(keys, asked, "right") - np.searchsorted(keys, asked)
