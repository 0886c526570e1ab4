"""The tables of one log, joined by the names of their columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marl_offline.data.logs.mapping import (
    LABEL_FIELDS,
    SINGLE_FIELDS,
    TABLE_FIELDS,
    LogMapping,
    plain_name,
)
from marl_offline.data.text import listed
from marl_offline.errors import InputError, require

IN_EVERY_SHEET = (*LABEL_FIELDS, "step", "actions", "rewards", "present")


@dataclass
class Sheet:
    """One file or DataFrame. The frame's index gives each row's place, counted in `unit`."""

    frame: Any
    kind: str
    name: str = ""
    unit: str = "row"
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)


def frame_sheet(frame: Any, kind: str = "DataFrame", name: str = "") -> Sheet:
    """Named index levels become columns, and rows are numbered from 0."""
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    flat = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    return Sheet(flat.dropna(how="all"), kind, name)


class Joined:
    """The rows of all sheets, with the columns that the mapping uses numbered as in `header`."""

    def __init__(self, sheets: Sequence[Sheet], mapping: LogMapping) -> None:
        self.sheets = [sheet for sheet in sheets if len(sheet.frame)]
        if not self.sheets:
            raise InputError("The table has no rows.")
        self.several = len(sheets) > 1
        self.header: list[str] = []
        self._places: dict[tuple[str, int], int] = {}
        places = [self._columns(sheet) for sheet in self.sheets]
        self.found, self.notes = mapping.resolve(TABLE_FIELDS, self.header, "column")
        for name in SINGLE_FIELDS:
            if len(self.found.get(name, ())) > 1:
                raise InputError(f"The mapping's '{name}' should match one column.")
        if "step" not in self.found or ("episode" not in self.found and mapping.episode):
            name = "episode" if "step" in self.found else "step"
            raise InputError(f"It has no column '{name}'. Name one as the mapping's '{name}'.")
        used = sorted(set().union(*self.found.values()))
        self.notes += [*self._lacking(places, used, mapping), *self._sheet_notes()]
        if empty := [sheet.name for sheet in sheets if not len(sheet.frame)]:
            self.notes.append(f"These tables have no rows: {listed(empty)}.")
        frames = [s.frame.set_axis(own, axis=1) for s, own in zip(self.sheets, places, strict=True)]
        self.frame = require("pandas", "tables").concat(frames)[used]
        self.sheet_of = np.repeat(np.arange(len(frames)), list(map(len, frames)))

    def _columns(self, sheet: Sheet) -> list[int]:
        """Where a sheet's columns are in the header, which grows by those that are new."""
        places, seen = [], Counter[str]()
        for name in map(str, sheet.frame.columns):
            seen[plain_name(name)] += 1
            key = (plain_name(name), seen[plain_name(name)])
            places.append(self._places.setdefault(key, len(self.header)))
            if places[-1] == len(self.header):
                self.header.append(name)
        return places

    def _lacking(self, places: list[list[int]], used: list[int], mapping: LogMapping) -> list[str]:
        """Refuses a sheet without a column that cannot be filled, and tells of the others."""
        fields = (name for name in IN_EVERY_SHEET if name != "site" or mapping.names_site)
        needed = {index for name in fields for index in self.found.get(name, ())}
        lacking: dict[int, list[str]] = {}
        for sheet, own in zip(self.sheets, map(set, places), strict=True):
            blind = own.isdisjoint(self.found["observations"])
            for index in sorted(set(used) - own):
                if index in needed or (blind and index in self.found["observations"]):
                    raise InputError(
                        f"{sheet.name} has no column '{self.header[index]}', which other tables "
                        "have. If it is no part of the log, name those with a pattern."
                    )
                lacking.setdefault(index, []).append(sheet.name)
        return [
            f"The column '{self.header[index]}' is not in {listed(names, 3)}, so it counts as "
            "empty there."
            for index, names in lacking.items()
        ]

    def _sheet_notes(self) -> list[str]:
        notes = [(sheet.name, note) for sheet in self.sheets for note in sheet.notes]
        if not self.several or not notes:
            return [note for _, note in notes]
        more = f" So it is in {len(notes) - 1:,} more tables." * (len(notes) > 1)
        return [f"{notes[0][0]}: {notes[0][1]}{more}"]
