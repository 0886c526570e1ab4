"""A user's own table as delimited text, which may be gzipped."""

import csv
import gzip
import io
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from marl_offline.data.io.limits import check_memory
from marl_offline.data.logs.mapping import LABEL_FIELDS, TABLE_FIELDS, LogMapping, matching
from marl_offline.data.logs.sheets import Sheet
from marl_offline.errors import InputError, require

NAME = "CSV"
SEPARATORS = ",;\t|"
HEAD_CHARACTERS = 1 << 20
HEAD_ROWS = 50
GZIP_MARK = b"\x1f\x8b"
BINARY_MARKS = (b"\x89HDF", b"PK", b"\x93NUMPY", b"\x80")
# A comma that cannot be a thousands separator.
DECIMAL_COMMA = re.compile(r"\s*[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d+)?\s*")


class _Header(NamedTuple):
    separator: str
    names: list[str]
    fields: dict[str, list[int]]  # the columns that each field's names match


def recognises(path: Path) -> bool:
    start = _start(path)
    return bool(start) and not start.startswith(BINARY_MARKS)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


class Reader:
    """Remembers the headers that it has found, since the files of one log mostly share theirs."""

    def __init__(self, mapping: LogMapping) -> None:
        self.mapping, self.pandas = mapping, require("pandas", "tables")
        self._headers: dict[str, _Header] = {}

    def has_header(self, path: Path) -> bool:
        with self._open(path, errors="replace") as file:
            found = self._find_header(file.read(HEAD_CHARACTERS))
        return found is not None and {"observations", "actions"} <= found[1].fields.keys()

    def read(self, path: Path) -> Sheet:
        try:
            with self._open(path) as file:
                check_memory(file.buffer.seek(0, io.SEEK_END))
                file.seek(0)
                return self._sheet(file)
        except UnicodeError:
            raise InputError(
                f"It is not {self.mapping.encoding.removesuffix('-sig').upper()} text. Save it as "
                "UTF-8, or set the mapping's 'encoding', such as utf-16 or cp1252."
            ) from None

    def _open(self, path: Path, errors: str = "strict") -> TextIO:
        opener = gzip.open if _start(path).startswith(GZIP_MARK) else open
        return opener(path, "rt", encoding=self.mapping.encoding, errors=errors)

    def _sheet(self, file: TextIO) -> Sheet:
        head = file.read(HEAD_CHARACTERS)
        if not head.strip(SEPARATORS + ' "\n'):
            return Sheet(self.pandas.DataFrame(), NAME)
        if (found := self._find_header(head)) is None:
            raise InputError(
                f"None of its first {HEAD_ROWS} rows names the mapping's columns, separated by "
                "commas, semicolons, tabs or bars."
            )
        line, (separator, header, fields) = found
        texts = (*LABEL_FIELDS, *["step"] * bool(self.mapping.time_format))
        labels = [index for field in texts for index in fields.get(field, ())]
        used = {index for indices in fields.values() for index in indices}
        below = _rows(islice(io.StringIO(head), line, None), separator)
        cells = (row[i] for _, row in below for i in used.difference(labels) if i < len(row))
        decimal = self.mapping.decimal or ("," if any(map(DECIMAL_COMMA.fullmatch, cells)) else ".")
        notes = _last_line_notes(file, *found)
        file.seek(0)
        for _ in range(line):
            file.readline()
        try:
            frame = self.pandas.read_csv(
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
        except self.pandas.errors.ParserError as error:
            reason = _overlong_row(file, *found) or f"counting from below it, {error}".strip()
            raise InputError(f"Its rows do not fit its header: {reason}") from None
        beyond = frame.pop(len(header)).notna().to_numpy()
        if beyond.any() or (len(frame) and not isinstance(frame.index, self.pandas.RangeIndex)):
            raise InputError(f"Line {line + 1 + beyond.argmax()} has more cells than the header.")
        # Files that were pasted together repeat their header.
        again = frame[max(used)].to_numpy(object) == header[max(used)]
        frame.columns, frame.index = header, frame.index + line + 1
        return Sheet(frame[~again].dropna(how="all"), NAME, "", "line", decimal, notes)

    def _find_header(self, head: str) -> tuple[int, _Header] | None:
        """The line and cells of the row that names most fields."""
        lines = list(islice(io.StringIO(head), HEAD_ROWS))
        for line, text in enumerate(lines, 1):
            if text in self._headers:
                return line, self._headers[text]
        candidates = [
            (line, _Header(separator, row, self._fields(row)))
            for separator in SEPARATORS
            for line, row in _rows(io.StringIO(head), separator)
        ]
        best = max(candidates, key=lambda found: len(found[1].fields), default=None)
        if best is None or not best[1].fields:
            return None
        line, header = best
        whole = line <= len(lines) and _rows(lines[line - 1 : line], header.separator)
        if whole == [(1, header.names)] and "actions" in header.fields:
            self._headers[lines[line - 1]] = header
        return best

    def _fields(self, row: list[str]) -> dict[str, list[int]]:
        """As `LogMapping.resolve` finds them, but a file may lack columns that others have."""
        mapping, found, taken = self.mapping, {}, set[int]()
        for field in sorted(TABLE_FIELDS, key=lambda field: field not in mapping.model_fields_set):
            indices = [index for name in mapping.names(field) for index in matching(name, row)]
            if field not in mapping.model_fields_set:
                indices = [index for index in indices if index not in taken]
            if indices:
                found[field] = indices
                taken.update(() if field == "figures" else indices)
        return found


def _rows(lines: Iterable[str], separator: str) -> list[tuple[int, list[str]]]:
    """The first rows, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, row) for row in islice(reader, HEAD_ROWS)]
    except csv.Error:  # a whole line read as one huge cell
        return []


def _overlong_row(file: TextIO, header_line: int, header: _Header) -> str | None:
    file.seek(0)
    separator, names, _ = header
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for row in reader:
            if reader.line_num > header_line and len(row) > len(names) + 1:
                return f"line {reader.line_num} has {len(row)} cells, not {len(names)}."
    return None


def _last_line_notes(file: TextIO, header_line: int, header: _Header) -> list[str]:
    """Refuses a line that its writer did not finish, whose missing cells would count as empty."""
    file.seek(0)
    if deque(file, 1)[0].endswith("\n"):
        return []
    file.seek(0)
    separator, names, fields = header
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    row, last_used = deque(reader, 1)[0], max(map(max, fields.values()))
    if len(row) > last_used + 1 or not "".join(row).strip() or reader.line_num == header_line:
        return []
    acts = any(cell for index, cell in enumerate(row) if index in fields.get("actions", ()))
    unpaid = acts and not row[-1] and [len(row) - 1] == fields.get("rewards")
    if len(row) - unpaid < len(names):
        raise InputError(
            f"Line {reader.line_num} is cut off: it has {len(row) - unpaid} of {len(names)} cells "
            "and no line break. Delete it, or add the line break if it is complete."
        )
    return [f"Line {reader.line_num} has no line break, so its '{names[-1]}' may be cut short."]
