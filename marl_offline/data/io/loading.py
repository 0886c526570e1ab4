"""Dataset files, recognised by their content."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack
from zipfile import is_zipfile

from pydantic import Field

from marl_offline.data.building.endings import apply_time_limit
from marl_offline.data.dataset import Dataset, DataSource
from marl_offline.data.entities import Slices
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
from marl_offline.data.formats.log_files import (
    files_within,
    is_companion,
    is_named_as_table,
    matches,
)
from marl_offline.data.formats.own_logs import OwnLog, read_logs
from marl_offline.data.io.archives import unpack
from marl_offline.data.io.failures import reading
from marl_offline.data.logs.arrays import Reading
from marl_offline.data.logs.mapping import read_mapping
from marl_offline.data.text import listed, printable
from marl_offline.data.transforms.merging import merge_datasets
from marl_offline.data.transforms.subsets import Subset, take_subset
from marl_offline.data.transforms.team_sizes import of_one_size, with_entities
from marl_offline.errors import InputError
from marl_offline.files import expanded
from marl_offline.keywords import LoadKeywords
from marl_offline.settings import merge

# d3rlpy 1.0 files also have D4RL's keys, so they are tried first.
SELF_DESCRIBING = (native, pymarl, d3rlpy, d4rl, minari, omiga, omar, vault)
MAPPED = (npz, parquet, csv)
FORMATS = (*SELF_DESCRIBING, *MAPPED)
MAX_DEPTH = 8  # of folders around a dataset


class LoadOptions(Reading):
    mapping: Path | dict[str, Any] | None = None
    """For tables or an `.npz` file: a YAML file that names the columns, or those settings."""
    entities: Slices | None = None
    """[The slices of an observation](networks.md#entities), as `{width: N, count: teammates}`."""
    subset: Subset = Field(default_factory=Subset)
    """Which episodes to keep: by return, at random, or one side of a split."""


def load_dataset(source: DataSource, **options: Unpack[LoadKeywords]) -> Dataset:
    """Open a path or pattern, a public dataset's name, a DataFrame or a `Dataset`.

    A list is merged, and all the tables in it are one log.
    """
    parsed = LoadOptions.parse(merge(options))
    mapping = None if parsed.mapping is None else read_mapping(parsed.mapping)
    with ExitStack() as scratch:
        found = [_open(one, parsed, scratch) for one in _sources(source)]
        logs = [one for one in found if isinstance(one, OwnLog)]
        if mapping and not logs and not any("mapping" in part.origin for part in found):
            raise InputError(
                "mapping is for tables and .npz files, and this data describes itself."
            )
        read = iter(read_logs(logs, mapping, parsed))
        parts = [next(read) if isinstance(one, OwnLog) else one for one in found]
    declared = [with_entities(part, parsed.entities) for part in parts if part]
    return take_subset(merge_datasets(of_one_size(declared)), parsed.subset)


def _sources(source: Any) -> list[Any]:
    """The items of a list, with patterns replaced by their matches."""
    sources = []
    for one in source if isinstance(source, list | tuple) else [source]:
        name = os.fspath(one) if isinstance(one, str | os.PathLike) else ""
        if set(name).isdisjoint("*?[") or expanded(name).exists():
            sources.append(one)
        elif paths := matches(name):
            sources += paths
        else:
            raise InputError(printable(f"{name}: There is no dataset that fits this pattern."))
    if len(sources) > 1:
        named = (str, os.PathLike)
        sources = [s for s in sources if not (isinstance(s, named) and is_companion(expanded(s)))]
    if not sources:
        raise InputError("The list of datasets is empty.")
    return sources


def _open(source: Any, options: LoadOptions, scratch: ExitStack) -> Any:
    """The dataset, or an `OwnLog` that a mapping has yet to explain."""
    if isinstance(source, Dataset):
        return apply_time_limit(source, options.time_limit)
    if hasattr(source, "columns") and hasattr(source, "iloc"):
        return OwnLog("DataFrame", frame=source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected the path or name of a dataset, but got {source!r:.80}.")
    with reading(source):
        path = _locate(str(source))
        if archive := _archive(path):
            folder = TemporaryDirectory(prefix="marl-offline-", ignore_cleanup_errors=True)
            inside = Path(scratch.enter_context(folder), "unpacked")
            inside.mkdir()
            unpack(archive, inside)
            path, beside = _member(inside, path.relative_to(archive)), archive
        else:
            beside = path
        path = _innermost(path)
        if layout := _layout(path):
            unclipped = layout is minari and options.clip_actions is False
            read = partial(minari.read, clip_actions=False) if unclipped else layout.read
            return apply_time_limit(read(path, options.time_limit), options.time_limit)
        return OwnLog(str(source), path, beside, _own_files(path, options.mapping is not None))


def _locate(name: str) -> Path:
    path = expanded(name)
    if name and (path.exists() or _archive(path)):
        return path
    from marl_offline.data.io.downloads import is_public_name, local_minari, public_path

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


def _layout(path: Path) -> Any:
    return next((layout for layout in SELF_DESCRIBING if layout.recognises(path)), None)


def _innermost(path: Path) -> Path:
    """Past the folders that hold nothing but the next."""
    for _ in range(MAX_DEPTH):
        if not path.is_dir() or _layout(path):
            break
        if len(_entries(path)) > 1 and not minari.recognises(path / "data"):
            break
        path = _only_entry(path)
    return path


def _own_files(path: Path, mapped: bool) -> list[Path]:
    """The file of a user's log, or those of a folder that has tables."""
    if path.is_dir():
        files = files_within(path)
        if len(files) == 1 and npz.recognises(files[0]):
            return files
        texts = mapped and any(map(csv.recognises, files))
        if texts or any(is_named_as_table(file) or parquet.recognises(file) for file in files):
            return files
        _only_entry(path)
    elif path.is_file() and any(layout.recognises(path) for layout in MAPPED):
        return [path]
    elif path.is_file() and is_named_as_table(path) and not path.stat().st_size:
        return [path]  # a day without rows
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
