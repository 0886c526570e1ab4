"""The cells of a user's table as numbers, flags and labels, or an error that names the cell."""

import re
import unicodedata
from typing import Any

import numpy as np

from marl_offline.data.limits import allocate
from marl_offline.data.logs.mapping import WHOLE_NUMBER, LogMapping
from marl_offline.data.spaces import Array
from marl_offline.data.text import natural_order
from marl_offline.errors import InputError, require

TABLE_FIELDS = (
    *("episode", "step", "agent", "observations", "actions", "rewards", "terminated", "truncated"),
    *("present", "legal", "state", "next_observations", "next_state", "site"),
)
LABEL_FIELDS = ("episode", "agent", "site")
SINGLE_FIELDS = (*LABEL_FIELDS, "step", "rewards", "terminated", "truncated", "present")
WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("false", "f", "no", "n"), "0"),
    **dict.fromkeys(("", "na", "n/a", "null", "none"), "nan"),
}
# Thousands separators are unambiguous only before a decimal mark.
GROUPED = re.compile(r"[-+]?\d{1,3}([, ]\d{3})+\.\d+")


class Cells:
    """The mapped columns of a DataFrame, whose index gives each row's place for messages."""

    def __init__(
        self, frame: Any, mapping: LogMapping, unit: str = "row", decimal: str = ""
    ) -> None:
        self.pandas = require("pandas", "tables")
        self.mapping, self.unit, self.decimal = mapping, unit, decimal or mapping.decimal
        self.header = [str(name) for name in frame.columns]
        self.found, self.notes = mapping.resolve(TABLE_FIELDS, self.header, "column")
        for field in SINGLE_FIELDS:
            if len(self.found.get(field, ())) > 1:
                raise InputError(f"The mapping's '{field}' should match one column.")
        if "step" not in self.found or ("episode" not in self.found and mapping.episode):
            field = "episode" if "step" in self.found else "step"
            raise InputError(f"It has no column '{field}'. Name one as the mapping's '{field}'.")
        self.frame = frame.dropna(how="all")
        if not len(self.frame):
            raise InputError("The table has no rows.")

    def __contains__(self, field: str) -> bool:
        return field in self.found

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, field: str) -> Any:
        return self.frame.iloc[:, self.found[field][0]]

    def names(self, field: str, width: int) -> list[str]:
        """The name of each of a field's `width` values, or none if its cells hold lists."""
        names = [self.header[index].strip() for index in self.found[field]]
        return names if len(names) == width else []

    def place(self, row: Any) -> str:
        return f"{self.unit} {self.frame.index[row]}"

    def refuse(self, bad: Array, field: str, problem: str) -> None:
        """Name the first row where `bad` holds, if there is one."""
        if bad.any():
            column = self.header[self.found[field][0]]
            raise InputError(f"At {self.place(bad.argmax())}, '{column}' {problem}.")

    def labels(self, field: str) -> tuple[Array, list[Any]]:
        """Each row's position among the distinct labels, and those in their natural order."""
        if field not in self:
            return np.zeros(len(self), int), [0]
        codes, distinct = self.pandas.factorize(self.column(field))
        names: list[Any] = [unicodedata.normalize("NFC", str(label)).strip() for label in distinct]
        self.refuse(np.array([*(not name for name in names), True])[codes], field, "is empty")
        if all(map(WHOLE_NUMBER.fullmatch, names)):
            names = [int(re.split("[.,]", name)[0]) for name in names]
            ordered = sorted(set(names))
        else:
            ordered = sorted(set(names), key=natural_order)
        positions = {name: index for index, name in enumerate(ordered)}
        return np.array([positions[name] for name in names])[codes], ordered

    def numbers(self, field: str) -> Array:
        """`[row, value]`, with NaN for empty cells. A cell may hold a list."""
        values = np.hstack([self._column(index) for index in self.found[field]])
        if field in SINGLE_FIELDS and values.shape[1] != 1:
            raise InputError(f"'{field}' should hold one value in each row.")
        return values

    def flags(self, field: str) -> Array:
        """`[row, value]`, where an empty cell is False."""
        values = np.nan_to_num(self.numbers(field))
        self.refuse(((values != 0) & (values != 1)).any(1), field, "is neither true nor false")
        return values == 1

    def _column(self, index: int) -> Array:
        column = self.frame.iloc[:, index]
        if column.dtype.kind in "biuf":
            return column.to_numpy(float, na_value=np.nan)[:, None]
        rows = []
        for row, cell in enumerate(column.astype(object).where(column.notna(), np.nan)):
            try:
                rows.append(self._values(cell))
            except (TypeError, ValueError):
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
        return ""

    def _values(self, cell: Any) -> Any:
        if not isinstance(cell, str):
            nested = isinstance(cell, np.ndarray) and cell.dtype == object
            return np.asarray(cell.tolist() if nested else cell, float).ravel()
        text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
        if text[:1] + text[-1:] == "[]":
            return [float(WORDS.get(word, word)) for word in re.findall(r"[^\[\],\s]+", text)]
        if self.decimal == ",":
            text = text.translate(str.maketrans(",.", ".,"))
        if GROUPED.fullmatch(text):
            text = re.sub("[, ]", "", text)
        return [float(WORDS.get(text, text))]
