"""The step of each row of a table, from step numbers or from times."""

import re
from datetime import date

import numpy as np

from marl_offline.data.logs.cells import Cells
from marl_offline.data.spaces import Array
from marl_offline.data.text import trimmed

MAX_STEP = 2**53  # larger whole numbers are not exact as floats
TIME = re.compile(r"\d[-/.]\d+[-/.]\d|\d:\d\d")
SET_PERIOD = "set the mapping's 'period' to the time between steps"


def logged_times(cells: Cells) -> Array:
    """Each row's step as it was logged, with timestamps as seconds since 1970."""
    cells.refuse(cells.column("step").isna().to_numpy(), "step", "is empty")
    if not _holds_times(cells):
        return cells.numbers("step")[:, 0]
    if not cells.mapping.period:
        cells.refuse(np.ones(1, bool), "step", f"holds a time, so {SET_PERIOD}, in seconds")
    return _seconds(cells)


def one_second(cells: Cells, times: Array) -> float | None:
    """A second in the unit of the times, if they are timestamps or look like Unix times."""
    if _holds_times(cells):
        return 1
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if 1e9 < times[0] / unit < 5e9), None)


def _holds_times(cells: Cells) -> bool:
    column = cells.column("step")
    written = cells.mapping.time_format or TIME.search(str(column.iloc[0]))
    return column.dtype.kind in "mM" or bool(written)


def step_numbers(cells: Cells, times: Array, episodes: Array) -> Array:
    """Whole numbers, of which only the differences within an episode matter."""
    period = cells.mapping.period
    steps = _counted(times / period, episodes) if period else times
    whole = (np.abs(steps) < MAX_STEP) & (steps == np.floor(steps))
    hint = "" if period else f". If it holds times, {SET_PERIOD}"
    cells.refuse(~whole, "step", f"should be a whole number{hint}")
    return steps


def _counted(periods: Array, episodes: Array) -> Array:
    """Each interval is rounded by itself, so a clock that runs late never drifts into a gap."""
    order = np.lexsort((periods, episodes))
    steps = np.where(np.isfinite(periods), 0.0, np.nan)
    if not np.isnan(steps).any():
        intervals = np.diff(periods[order]) * (np.diff(episodes[order]) == 0)
        steps[order[1:]] = np.rint(intervals).cumsum()
    return steps


def _seconds(cells: Cells) -> Array:
    pandas, form = cells.pandas, cells.mapping.time_format
    codes, times = pandas.factorize(cells.column("step"))
    if times.dtype.kind not in "mM":
        if form:  # a Parquet file among CSV files has times already
            text = [time if isinstance(time, date) else trimmed(str(time)) for time in times]
        else:
            text = [trimmed(str(time)).replace(",", ".") for time in times]  # before a fraction
        times = pandas.to_datetime(text, format=form or "ISO8601", utc=True, errors="coerce")
        problem = (
            f"does not fit the time_format '{form}'"
            if form
            else "is no time like 2026-03-20 14:05:00. Set the mapping's 'time_format', such as "
            "'%d.%m.%Y %H:%M'"
        )
        cells.refuse(times.isna()[codes], "step", problem)
    if times.dtype.kind == "M":
        times = pandas.to_datetime(times, utc=True) - pandas.Timestamp(0, unit="s", tz="UTC")
    return times.total_seconds().to_numpy(float)[codes]
