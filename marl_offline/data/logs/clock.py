"""The step of each row of a table, from step numbers or from times."""

import re

import numpy as np

from marl_offline.data.logs.cells import Cells
from marl_offline.data.spaces import Array

MAX_STEP = 2**53  # larger whole numbers are not exact as floats
TIME = re.compile(r"\d[-/.]\d+[-/.]\d|\d:\d\d")
SET_PERIOD = "set the mapping's 'period' to the time between steps"


def step_numbers(cells: Cells, episodes: Array) -> tuple[Array, Array]:
    """Whole numbers, of which only the differences within an episode matter, and the times."""
    period, column = cells.mapping.period, cells.column("step")
    cells.refuse(column.isna().to_numpy(), "step", "is empty")
    timed = column.dtype.kind in "mM" or bool(
        cells.mapping.time_format or TIME.search(str(column.iloc[0]))
    )
    if timed and not period:
        cells.refuse(np.ones(1, bool), "step", f"holds a time, so {SET_PERIOD}, in seconds")
    values = _seconds(cells) if timed else cells.numbers("step")[:, 0]
    steps = _counted(values / period, episodes) if period else values
    whole = (np.abs(steps) < MAX_STEP) & (steps == np.floor(steps))
    hint = "" if period else f". If it holds times, {SET_PERIOD}"
    cells.refuse(~whole, "step", f"should be a whole number{hint}")
    return steps, values


def _counted(periods: Array, episodes: Array) -> Array:
    """Each interval is rounded by itself, so a clock that runs late never drifts into a gap."""
    order = np.lexsort((periods, episodes))
    steps = np.where(np.isfinite(periods), 0.0, np.nan)
    if not np.isnan(steps).any():
        intervals = np.diff(periods[order]) * (np.diff(episodes[order]) == 0)
        steps[order[1:]] = np.rint(intervals).cumsum()
    return steps


def _seconds(cells: Cells) -> Array:
    column, form = cells.column("step"), cells.mapping.time_format
    if column.dtype.kind not in "mM":
        text = column.astype(str).str.strip()
        text = text if form else text.str.replace(",", ".")  # before a fraction of a second
        column = cells.pandas.to_datetime(text, format=form or "ISO8601", utc=True, errors="coerce")
        problem = (
            f"does not fit the time_format '{form}'"
            if form
            else "is no time like 2026-03-20 14:05:00. Set the mapping's 'time_format', such as "
            "'%d.%m.%Y %H:%M'"
        )
        cells.refuse(column.isna().to_numpy(), "step", problem)
    if column.dtype.kind == "M":
        column = cells.pandas.to_datetime(column, utc=True) - cells.pandas.Timestamp(0, tz="UTC")
    return column.dt.total_seconds().to_numpy(float)
