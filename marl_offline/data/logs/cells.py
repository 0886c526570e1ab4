"""The cells of a user's table as numbers, flags and labels, or an error that names the cell."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_offline.data.io.limits import allocate
from marl_offline.data.logs.mapping import (
    NUMBER,
    SINGLE_FIELDS,
    WHOLE_NUMBER,
    LogMapping,
    choice_key,
)
from marl_offline.data.logs.sheets import Joined, Sheet
from marl_offline.data.spaces import Array
from marl_offline.data.text import natural_order, spellings, visible
from marl_offline.errors import InputError, require

FLAG_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("false", "f", "no", "n"), "0"),
}
EMPTY_WORDS = (
    *("", "nan", "na", "n/a", "n.a.", "<na>", "nat", "null", "none", "nil", "missing", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
)
# Thousands separators are unambiguous only before a decimal mark.
GROUPED = re.compile(r"[-+]?\d{1,3}([, ]\d{3})+\.\d+")


class Cells(Joined):
    """The mapped columns of a log, whose rows know their place for messages."""

    def __init__(self, sheets: Sequence[Sheet], mapping: LogMapping) -> None:
        super().__init__(sheets, mapping)
        self.pandas, self.mapping = require("pandas", "tables"), mapping
        declared = (_plain(word) for word in mapping.missing or () if not NUMBER.fullmatch(word))
        self.words = FLAG_WORDS | dict.fromkeys((*EMPTY_WORDS, *declared), "nan")
        self._parsed: dict[int, Array] = {}

    def __contains__(self, field: str) -> bool:
        return field in self.found

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, field: str) -> Any:
        return self.frame[self.found[field][0]]

    @property
    def value_columns(self) -> list[int]:
        """Those that do not say which episode, step and agent a row is for."""
        keys = ("episode", "step", "agent", "site")
        return [index for field, own in self.found.items() if field not in keys for index in own]

    def keep(self, rows: Array, sources: dict[int, Array]) -> None:
        """Drop the other rows. In some columns, each cell is replaced by its source row's."""
        frame = self.frame[rows].copy()
        for index, own in sources.items():
            frame[index] = self.frame[index].array[own[rows]]
        self._parsed = {i: self._parsed[i][sources[i][rows]] for i in self._parsed.keys() & sources}
        self.frame, self.sheet_of = frame, self.sheet_of[rows]

    def title(self, field: str) -> str:
        return self.header[self.found[field][0]].strip()

    def titles(self, field: str) -> list[str]:
        """The column of each of a field's values."""
        widths = ((index, self.parsed(index).shape[1]) for index in self.found[field])
        return [self.header[index].strip() for index, width in widths for _ in range(width)]

    def names(self, field: str) -> list[str]:
        """The name of each of a field's values, or none if its cells hold lists."""
        titles = self.titles(field)
        return titles if len(titles) == len(self.found[field]) else []

    def place(self, row: Any) -> str:
        sheet = self.sheets[self.sheet_of[row]]
        where = f" of {sheet.name}" if self.several else ""
        return f"{sheet.unit} {self.frame.index[row]}{where}"

    def refuse(self, bad: Array, field: str, problem: str) -> None:
        """Name the first row where `bad` holds, if there is one."""
        if bad.any():
            raise InputError(f"At {self.place(bad.argmax())}, '{self.title(field)}' {problem}.")

    def labels(self, field: str, optional: bool = False) -> tuple[Array, list[Any]]:
        """Each row's position among the distinct labels, and those in their natural order.

        An empty cell is refused, or has the position -1 if it is `optional`.
        """
        if field not in self:
            return np.zeros(len(self), int), [0]
        codes, distinct = self.pandas.factorize(self.column(field))
        names: list[Any] = spellings(list(map(str, distinct)))
        given = np.array([*map(bool, names), False])
        self.refuse(~given[codes] & (not optional), field, "is empty")
        names = list(filter(None, names))
        if all(map(WHOLE_NUMBER.fullmatch, names)):
            names = [int(re.split("[.,]", name)[0]) for name in names]
            ordered = sorted(set(names))
        else:
            ordered = sorted(set(names), key=natural_order)
        positions, places = {name: i for i, name in enumerate(ordered)}, np.full(len(given), -1)
        places[given] = [positions[name] for name in names]
        return places[codes], ordered

    def choices(self) -> tuple[Array, list[str]]:
        """Each row's position among the distinct names of actions, or -1, and those names."""
        codes, distinct = self.pandas.factorize(self.column("actions"))
        keys, places = np.unique([choice_key(str(name)) for name in distinct], return_inverse=True)
        return np.append(places, -1)[codes], keys.tolist()

    def numbers(self, field: str) -> Array:
        """`[row, value]`, with NaN for empty cells. A cell may hold a list."""
        values = np.hstack([self.parsed(index) for index in self.found[field]])
        if field in SINGLE_FIELDS and values.shape[1] != 1:
            raise InputError(f"'{field}' should hold one value in each row.")
        return values

    def flag_numbers(self, field: str, seen: Array | bool = True) -> Array:
        """`[row, value]` of 0, 1 and NaN. Rows that are not `seen` may hold anything."""
        values = self.numbers(field)
        odd = (values != 0) & (values != 1)
        bad = (odd & ~self.mapping.is_missing(values)).any(1) & seen
        self.refuse(bad, field, "is neither true nor false")
        return np.where(odd, np.nan, values)

    def flags(self, field: str, seen: Array | bool = True) -> Array:
        """`[row]`, where an empty cell is False."""
        return self.flag_numbers(field, seen)[:, 0] == 1

    def parsed(self, index: int) -> Array:
        if index not in self._parsed:
            self._parsed[index] = self._column(index)
        return self._parsed[index]

    def _column(self, index: int) -> Array:
        column = self.frame[index]
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)[:, None]
        rows = []
        commas = [(sheet.decimal or self.mapping.decimal) == "," for sheet in self.sheets]
        cells = column.astype(object).where(column.notna(), np.nan)
        for row, (cell, sheet) in enumerate(zip(cells, self.sheet_of.tolist(), strict=True)):
            try:
                rows.append(self._values(cell, commas[sheet]))
            except TypeError, ValueError:
                raise InputError(
                    f"At {self.place(row)}, '{self.header[index]}' holds {cell!r:.60}, which is "
                    f"not a number.{self._hint(cell, index)}"
                ) from None
        values = allocate((len(rows), max(map(len, rows))), float)
        values[:] = np.nan
        for row, own in enumerate(rows):
            values[row, : len(own)] = own
        return values

    def _hint(self, cell: Any, index: int) -> str:
        if isinstance(cell, str) and re.fullmatch(r"[-+]?\d[\d.,\s]*", cell):
            return " Set the mapping's 'decimal', and use no thousands separators."
        if [index] == self.found["actions"]:
            return " For actions with names, declare action_space: {choices: [NAME, ...]}."
        if [index] == self.found["step"]:
            return " For times, set the mapping's 'time_format', such as '%d %b %Y', and 'period'."
        return " If it stands for a missing value, list it under the mapping's 'missing'."

    def _values(self, cell: Any, decimal_comma: bool) -> Any:
        if not isinstance(cell, str):
            nested = isinstance(cell, np.ndarray) and cell.dtype == object
            return np.asarray(cell.tolist() if nested else cell, float).ravel()
        text = _plain(cell)
        if text in self.words:
            return [float(self.words[text])]
        if text[:1] + text[-1:] == "[]":
            return [float(self.words.get(word, word)) for word in re.findall(r"[^\[\],\s]+", text)]
        if decimal_comma:
            text = text.translate(str.maketrans(",.", ".,"))
        if GROUPED.fullmatch(text):
            text = re.sub("[, ]", "", text)
        return [float(text)]


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", visible(cell)).strip().lower().replace("−", "-")
