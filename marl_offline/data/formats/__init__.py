"""Dataset files, recognised by their content."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import is_zipfile

from pydantic import Field

from marl_offline.data.archives import unpack
from marl_offline.data.dataset import Dataset
from marl_offline.data.endings import apply_time_limit
from marl_offline.data.failures import reading
from marl_offline.data.formats import (
    csv,
    d3rlpy,
    d4rl,
    minari,
    native,
    npz,
    omar,
    omiga,
    parquet,
    pymarl,
    vault,
)
from marl_offline.data.logs.mapping import LogMapping, read_mapping
from marl_offline.data.logs.table import from_table
from marl_offline.data.merging import merge_datasets
from marl_offline.data.subsets import Subset, take_subset
from marl_offline.data.text import listed
from marl_offline.errors import InputError
from marl_offline.files import expanded
from marl_offline.settings import Count, Settings, merge

# d3rlpy 1.0 files also have D4RL's keys, so they are tried first.
SELF_DESCRIBING = (native, pymarl, d3rlpy, d4rl, minari, omiga, omar, vault)
MAPPED = (npz, parquet, csv)
FORMATS = (*SELF_DESCRIBING, *MAPPED)
MAX_DEPTH = 8  # of folders around a dataset


class LoadOptions(Settings):
    time_limit: Count | None = None
    """The task's step limit, for data that cannot say which episodes are time-outs."""
    mapping: Path | dict[str, Any] | None = None
    """For a table or `.npz` file: a YAML file that names its columns, or those settings."""
    subset: Subset = Field(default_factory=Subset)
    """Which episodes to keep: by return, at random, or one side of a split."""


def load_dataset(source: Any, **options: Any) -> Dataset:
    """Open a path, a public dataset's name, a DataFrame or a `Dataset`. A list is merged."""
    parsed = LoadOptions.parse(merge(options))
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InputError("The list of datasets is empty.")
    mapping = None if parsed.mapping is None else read_mapping(parsed.mapping)
    parts = [_load(one, parsed.time_limit, mapping) for one in sources]
    if mapping and not any("mapping" in part.origin for part in parts):
        raise InputError("mapping is for tables and .npz files, and this data describes itself.")
    return take_subset(merge_datasets(parts), parsed.subset)


def _load(source: Any, time_limit: int | None, mapping: LogMapping | None) -> Dataset:
    if isinstance(source, Dataset):
        return apply_time_limit(source, time_limit)
    if hasattr(source, "columns") and hasattr(source, "iloc"):
        return from_table(source, _required(mapping, "DataFrame"), time_limit=time_limit)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected the path or name of a dataset, but got {source!r:.80}.")
    with reading(source):
        path = _locate(str(source))
        archive = _archive(path)
        if archive is None:
            return _read(path, time_limit, mapping)
        with TemporaryDirectory(prefix="marl-offline-", ignore_cleanup_errors=True) as scratch:
            unpack(archive, Path(scratch))
            return _read(_member(Path(scratch), path.relative_to(archive)), time_limit, mapping)


def _locate(name: str) -> Path:
    path = expanded(name)
    if name and (path.exists() or _archive(path)):
        return path
    from marl_offline.data.downloads import is_public_name, local_minari, public_path

    if found := public_path(name) if is_public_name(name) else local_minari(name):
        return found
    raise InputError("There is no dataset at this path.")


def _archive(path: Path) -> Path | None:
    """The zip that a path names or leads into, as `3m.zip/Good` does."""
    file = next((place for place in (path, *path.parents) if place.is_file()), None)
    return file if file and is_zipfile(file) and not npz.recognises(file) else None


def _member(folder: Path, inner: Path) -> Path:
    if not (folder / inner).exists():  # a zip's one top folder may be left out of the path
        folder = _only_entry(folder)
    if not (folder / inner).exists():
        raise InputError(f"The zip has no '{inner}', only {listed(_entries(folder))}.")
    return folder / inner


def _read(path: Path, time_limit: int | None, mapping: LogMapping | None) -> Dataset:
    for _ in range(MAX_DEPTH):
        for layout in SELF_DESCRIBING:
            if layout.recognises(path):
                return apply_time_limit(layout.read(path, time_limit), time_limit)
        if not path.is_dir():
            break
        path = _only_entry(path)
    for layout in MAPPED:
        if path.is_file() and layout.recognises(path):
            data = layout.read(path, time_limit, _required(mapping, f"{layout.NAME} file"))
            return apply_time_limit(data, time_limit)
    known = ", ".join(layout.NAME for layout in FORMATS)
    raise InputError(f"It is empty, cut short, or not in a known dataset format ({known}).")


def _entries(folder: Path) -> list[str]:
    clutter = (".", "__MACOSX", "namespace_metadata.json")
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith(clutter))


def _only_entry(folder: Path) -> Path:
    names = _entries(folder)
    if minari.recognises(folder / "data"):
        return folder / "data"
    if not names:
        raise InputError("The folder is empty.")
    if len(names) > 1:
        raise InputError(f"It is not one dataset. Add one of these to the path: {listed(names)}.")
    return folder / names[0]


def _required(mapping: LogMapping | None, what: str) -> LogMapping:
    if mapping is None:
        raise InputError(
            f"The data does not describe itself. To read it as a {what}, pass mapping=FILE.yaml, "
            "which names its columns and declares its action space."
        )
    return mapping
