"""Rows for one episode, step and agent: copies from overlapping exports, or labels used anew."""

import re
from pathlib import PurePath

import numpy as np

from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.keys import Keys, first_rows, row_keys
from marl_offline.data.spaces import Array

DATE = re.compile(r"(19|20)\d\d[-_./\\]?[01]\d[-_./\\]?[0-3]\d")


def distinct_rows(cells: Cells) -> Keys:
    """Drop from `cells` the rows that only repeat another, and give the keys of the rest."""
    keys = row_keys(cells)
    first = first_rows(keys.episodes, keys.times, keys.agents)
    copies, sources = _copies(cells, first)
    if _begin_anew(cells, keys, first, copies):
        _tell_apart(cells, keys)
        first = first_rows(keys.episodes, keys.times, keys.agents)
        copies, sources = _copies(cells, first)
    elif len(cells.sheets) > 1:
        _keep_table_order(cells, keys)
    if copies.any():
        cells.notes.append(
            f"{copies.sum():,} rows repeat another and count once, first "
            f"{cells.place(copies.argmax())}."
        )
        cells.keep(~copies, sources)
        keys.keep(~copies)
    return keys


def _copies(cells: Cells, first: Array) -> tuple[Array, dict[int, Array]]:
    """Later rows that contradict no earlier one, and by column, the row with each row's value.

    A cell that one export left empty is taken from another.
    """
    rows = np.arange(len(first))
    copies, sources = first != rows, {}
    named = cells.found["actions"] if cells.mapping.has_choices else []
    for index in cells.value_columns if copies.any() else ():
        if index in named:
            values = cells.choices()[0][:, None]
            empty: Array = values < 0
        else:
            values = cells.parsed(index)
            empty = cells.mapping.is_missing(values, index in cells.found["actions"])
        known = ~empty.min(1)
        earliest = np.full(len(rows), len(rows))
        np.minimum.at(earliest, first[known], rows[known])
        given = np.where(earliest < len(rows), earliest, rows)
        copies &= ~known | np.isclose(values, values[given[first]], 1e-6, 0, True).all(1)
        sources[index] = given
    return copies, sources


def _begin_anew(cells: Cells, keys: Keys, first: Array, copies: Array) -> bool:
    """Whether the tables use the same labels for different episodes, as separate runs do."""
    again = cells.sheet_of != cells.sheet_of[first]
    if not again.any() or copies[again].mean() > 0.5:
        return False
    parts = first_rows(keys.episodes, cells.sheet_of)
    order = np.lexsort((keys.times, parts))
    starts = order[np.append(True, np.diff(parts[order]) != 0)]
    starts = starts[np.bincount(keys.episodes[starts])[keys.episodes[starts]] > 1]
    return bool(np.isin(first[starts], first[again]).mean() > 0.5)


def _tell_apart(cells: Cells, keys: Keys) -> None:
    """Give each folder, or each series of dated files, or else each table its own episodes."""
    paths = [PurePath(sheet.name) for sheet in cells.sheets]
    depths = range(1, max(len(path.parts) for path in paths))
    choices = [[str(PurePath(*path.parts[:depth])) for path in paths] for depth in depths]
    for names in (*choices, [DATE.sub("*", str(p)) for p in paths], list(map(str, paths))):
        groups, distinct = cells.pandas.factorize(np.array(names, object))
        group = groups[cells.sheet_of]
        first = first_rows(group, keys.episodes, keys.times, keys.agents)
        again = cells.sheet_of != cells.sheet_of[first]
        if not again.any() or _copies(cells, first)[0][again].mean() > 0.5:
            break
    count = len(keys.episode_labels)
    pairs, keys.episodes = np.unique(group * count + keys.episodes, return_inverse=True)
    keys.episode_labels = [
        f"{keys.episode_labels[pair % count]} of {distinct[pair // count]}" for pair in pairs
    ]
    cells.notes.append(
        f"{distinct[0]} and the other tables have different rows for the same episodes and steps, "
        f"so they are read as {len(distinct):,} separate logs."
    )


def _keep_table_order(cells: Cells, keys: Keys) -> None:
    """Tables that share no episode give their episodes one table after another."""
    sheets = np.zeros(len(keys.episode_labels), int)
    sheets[keys.episodes] = cells.sheet_of
    if (sheets[keys.episodes] == cells.sheet_of).all():
        order = np.argsort(sheets, kind="stable")
        keys.episodes = np.argsort(order)[keys.episodes]
        keys.episode_labels = [keys.episode_labels[index] for index in order]
