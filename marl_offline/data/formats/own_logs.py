"""A user's own files, read with a mapping: each `.npz` by itself, and all tables as one log."""

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from marl_offline.data.dataset import Dataset
from marl_offline.data.formats import csv, npz, parquet
from marl_offline.data.formats.log_files import is_named_as_table, nearby_mapping
from marl_offline.data.io.failures import reading
from marl_offline.data.logs.arrays import Reading
from marl_offline.data.logs.mapping import LogMapping, plain_name, read_mapping
from marl_offline.data.logs.sheets import Sheet, frame_sheet
from marl_offline.data.logs.table import table_dataset
from marl_offline.data.text import listed, printable
from marl_offline.errors import InputError


@dataclass
class OwnLog:
    """A DataFrame, a file, or a folder of files."""

    name: str
    path: Path = Path()
    named: Path = Path()  # the zip or outer folder that `path` was found in, or else `path`
    files: list[Path] = field(default_factory=list)
    frame: Any = None

    @property
    def is_arrays(self) -> bool:
        return len(self.files) == 1 and npz.recognises(self.files[0])


def read_logs(
    logs: Sequence[OwnLog], mapping: LogMapping | None, options: Reading
) -> list[Dataset | None]:
    """A dataset for each log, but the first of the tables stands for all of them."""
    if not logs:
        return []
    notes = []
    if mapping is None:
        file = _mapping_beside(logs)
        mapping, notes = read_mapping(file), [f"The mapping is {file}, which lies by the data."]
    tables = [log for log in logs if not log.is_arrays]
    parts: list[Dataset | None] = []
    for log in logs:
        if log.is_arrays:
            with reading(log.name):
                parts.append(npz.read(log.files[0], options, mapping, notes))
        else:
            parts.append(_joined(tables, mapping, options, notes) if log is tables[0] else None)
    return parts


def _mapping_beside(logs: Sequence[OwnLog]) -> Path:
    stored = [log for log in logs if log.files]
    if file := nearby_mapping([log.named for log in stored], [log.path for log in stored]):
        return file
    what = "arrays" if logs[0].is_arrays else "a table"
    raise InputError(
        printable(
            f"{logs[0].name}: The data does not describe itself. To read it as {what}, pass "
            "mapping=FILE.yaml, which names its columns and declares its action space."
        )
    )


def _joined(
    logs: Sequence[OwnLog], mapping: LogMapping, options: Reading, notes: list[str]
) -> Dataset:
    text, sheets, skipped, files = csv.Reader(mapping), [], [], []
    alone = sum(len(log.files) for log in logs) == 1
    for number, log in enumerate(logs, 1):
        if log.frame is not None:
            sheets.append(frame_sheet(log.frame, name=f"DataFrame {number}"))
        for file in log.files:
            inner = file.relative_to(log.path)
            whole = os.fspath(Path(log.name, inner)) if inner.parts else log.name
            name = os.fspath(inner) if inner.parts and len(logs) == 1 else whole
            with reading(whole):
                if alone or _is_table(file, text):
                    sheets.append(_sheet(file, name, text))
                    files.append(file.name)
                else:
                    skipped.append(name)
    if not sheets:
        raise InputError(printable(f"None of {listed(skipped)} has the mapping's columns."))
    if skipped:
        notes = [*notes, f"These files are no tables of the log: {listed(skipped)}."]
    about: dict[str, Any] = {"file": files[0]} if files else {}
    if len(files) > 1:
        about = {"file": f"{min(files)} to {max(files)}", "files": len(files)}
    with reading(logs[0].name) if len(logs) == 1 and files else nullcontext():
        return table_dataset(sheets, mapping, options, about, notes)


def _is_table(file: Path, text: csv.Reader) -> bool:
    """For a file that nobody named: its suffix says so, or else its content."""
    if is_named_as_table(file) or parquet.recognises(file):
        return True
    return csv.recognises(file) and text.has_header(file)


def _sheet(file: Path, name: str, text: csv.Reader) -> Sheet:
    sheet = parquet.read(file) if parquet.recognises(file) else text.read(file)
    sheet.name, own = name, {plain_name(str(column)) for column in sheet.frame.columns}
    for column, value in _partitions(file):
        if plain_name(column) not in own and text.mapping.uses(column):
            sheet.frame[column] = value
    return sheet


def _partitions(file: Path) -> Iterator[tuple[str, str]]:
    """The columns that folders such as `date=2026-03-01` hold for the files in them."""
    for part in file.parent.parts:
        column, equals, value = part.partition("=")
        if column and equals:
            yield column, unquote(value)
