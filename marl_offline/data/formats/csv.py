"""A user's own table as delimited text."""

import csv
import io
import re
from collections import deque
from itertools import islice
from pathlib import Path
from typing import TextIO

from marl_offline.data.dataset import Dataset
from marl_offline.data.limits import check_memory
from marl_offline.data.logs.cells import LABEL_FIELDS, TABLE_FIELDS, Cells
from marl_offline.data.logs.mapping import LogMapping, matching
from marl_offline.data.logs.table import table_dataset
from marl_offline.errors import InputError, require

NAME = "CSV"
SEPARATORS = ",;\t|"
HEAD_CHARACTERS = 1 << 20
HEAD_ROWS = 50
BINARY_MARKS = (b"\x89HDF", b"PK", b"\x93NUMPY", b"\x80", b"\x1f\x8b")
# A comma that cannot be a thousands separator.
DECIMAL_COMMA = re.compile(r"\s*[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?\s*")


def recognises(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(8)
    return bool(start) and not start.startswith(BINARY_MARKS)


def read(path: Path, time_limit: int | None, mapping: LogMapping) -> Dataset:
    check_memory(path.stat().st_size)
    try:
        cells = _cells(path, mapping)
    except UnicodeError:
        raise InputError(
            f"It is not {mapping.encoding.removesuffix('-sig').upper()} text. Save it as UTF-8, or "
            "set the mapping's 'encoding', such as utf-16 or cp1252."
        ) from None
    return table_dataset(cells, mapping.origin(NAME) | {"file": path.name})


def _cells(path: Path, mapping: LogMapping) -> Cells:
    pandas = require("pandas", "tables")
    with path.open(encoding=mapping.encoding) as file:
        separator, line, header, sample = _find_header(file.read(HEAD_CHARACTERS), mapping)
        found, _ = mapping.resolve(TABLE_FIELDS, header, "column")
        labels = [index for field in LABEL_FIELDS for index in found.pop(field, ())]
        used = {index for indices in found.values() for index in indices}
        cells = (cell for row in sample for index, cell in enumerate(row) if index in used)
        decimal = mapping.decimal or ("," if any(map(DECIMAL_COMMA.fullmatch, cells)) else ".")
        notes = _last_line_notes(file, separator, header, max([*used, *labels]))
        file.seek(0)
        for _ in range(line):
            file.readline()
        try:
            frame = pandas.read_csv(
                file,
                sep=separator,
                decimal=decimal if decimal != separator else ".",
                names=range(len(header) + 1),  # one more, for a separator at the end of a row
                dtype=dict.fromkeys(labels, str),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        except pandas.errors.ParserError as error:
            reason = re.sub(r"(?<=line )\d+", lambda at: str(int(at[0]) + line), str(error))
            raise InputError(f"Its rows do not fit its header: {reason.strip()}") from None
    surplus = frame.pop(len(header)).notna().to_numpy()
    if surplus.any() or not isinstance(frame.index, pandas.RangeIndex):
        raise InputError(f"Line {line + 1 + surplus.argmax()} has more cells than the header.")
    frame.columns, frame.index = header, frame.index + line + 1
    table = Cells(frame, mapping, "line", decimal)
    table.notes += notes
    return table


def _last_line_notes(file: TextIO, separator: str, header: list[str], last_used: int) -> list[str]:
    """Refuses a line that its writer did not finish, whose missing cells would count as empty."""
    file.seek(0)
    if deque(file, 1)[0].endswith("\n"):
        return []
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    row = deque(reader, 1)[0]
    if len(row) > last_used + 1 or not "".join(row).strip():
        return []
    if len(row) < len(header):
        raise InputError(
            f"Line {reader.line_num} is cut off: it has {len(row)} of {len(header)} cells and no "
            "line break. Delete it, or add the line break if it is complete."
        )
    return [f"Line {reader.line_num} has no line break, so its '{header[-1]}' may be cut short."]


def _find_header(head: str, mapping: LogMapping) -> tuple[str, int, list[str], list[list[str]]]:
    """The separator, line and cells of the row that names most fields, and the rows below it."""
    best: tuple[str, int, list[str], list[list[str]]] | None = None
    most = 0
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, row) for row in islice(reader, HEAD_ROWS)]
        except csv.Error:  # a whole line read as one huge cell
            continue
        for position, (line, row) in enumerate(rows):
            named = sum(
                any(matching(name, row) for name in mapping.names(field)) for field in TABLE_FIELDS
            )
            if named > most:
                most, best = named, (separator, line, row, [row for _, row in rows[position + 1 :]])
    if best is None:
        raise InputError(
            f"None of its first {HEAD_ROWS} rows names the mapping's columns, separated by commas, "
            "semicolons, tabs or bars."
        )
    return best
