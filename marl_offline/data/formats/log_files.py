"""The files of a log in a folder or under a pattern, and the mapping that lies beside them."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from marl_offline.data.text import natural_order
from marl_offline.errors import InputError
from marl_offline.files import expanded

MAPPING_NAMES = ("mapping.yaml", "mapping.yml")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")
COMPANION_SUFFIXES = (".md", ".rst", ".yaml", ".yml")
HIDDEN = (".", "_SUCCESS", "_temporary", "_delta_log", "_metadata", "_common_", "__MACOSX", "~$")


def matches(pattern: str) -> list[str]:
    """The paths that fit a pattern, in which `**` stands for any number of folders."""
    found = glob.glob(str(expanded(pattern)), recursive=True)  # noqa: PTH207
    if "**" in pattern:  # a folder that has matches inside would give them twice
        parents = {parent for path in found for parent in Path(path).parents}
        found = [path for path in found if Path(path) not in parents]
    return sorted(found, key=natural_order)


def is_companion(path: Path) -> bool:
    """Whether a file tells about a log, and holds none of it."""
    told = path.suffix.lower() in COMPANION_SUFFIXES or path.name.lower().startswith("readme")
    return (told or path.name.startswith(HIDDEN)) and path.is_file()


def is_named_as_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)


def files_within(folder: Path) -> list[Path]:
    """The files at any depth that may be tables, in the order of their names."""
    found: list[Path] = []
    for place, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = [name for name in folders if not name.startswith(HIDDEN)]
        found += (Path(place, name) for name in names)
    files = (path for path in found if not is_companion(path))
    return sorted(files, key=lambda path: natural_order(path.as_posix()))


def _raise(error: OSError) -> None:
    raise error


def nearby_mapping(named: Sequence[Path], inner: Sequence[Path]) -> Path | None:
    """The one mapping in or beside the `named` paths, or the `inner` ones that they led to."""
    places = [Path(os.path.abspath(path)) for path in (*named, *inner)]  # noqa: PTH100
    if len(named) > 1:  # several files stand for their folder
        places.append(Path(os.path.commonpath(places[: len(named)])))
    folders = {folder for place in places for folder in (place, place.parent)}
    files = (folder / name for folder in sorted(folders) for name in MAPPING_NAMES)
    found = {path.read_bytes(): path for path in files if path.is_file()}
    if len(found) > 1:
        one, other, *_ = found.values()
        raise InputError(f"Both {one} and {other} lie beside the data. Pass one as mapping=FILE.")
    return next(iter(found.values()), None)
