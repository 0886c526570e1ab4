"""Public datasets by name, downloaded once into a cache."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock

from marl_offline.data.formats import minari
from marl_offline.data.formats.hdf5 import has_keys
from marl_offline.data.formats.minari_writer import minari_root
from marl_offline.data.io.archives import unpack
from marl_offline.data.io.failures import parse_header, reading
from marl_offline.data.io.hosts import from_hub, from_server
from marl_offline.data.io.limits import read_json
from marl_offline.data.io.public import (
    D4RL_FILES,
    D4RL_HOST,
    MINARI_OWNER,
    OG_MARL_FILES,
    OG_MARL_REPOSITORY,
    og_marl_scenario,
)
from marl_offline.errors import InputError, unknown
from marl_offline.files import atomic, cache_folder

MINARI_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+", re.ASCII)


def is_public_name(name: str) -> bool:
    return name.startswith(tuple(f"{collection}:" for collection in COLLECTIONS))


def local_minari(dataset_id: str) -> Path | None:
    """A dataset that Minari itself keeps under this id."""
    path = minari_root() / dataset_id
    return path if MINARI_ID.fullmatch(dataset_id) and (path / "data").is_dir() else None


def download(name: str) -> Path:
    """The path of `d4rl:NAME`, `minari:ID` or `og-marl:ENV/SCENARIO`, downloading it if needed."""
    with reading(name):
        return public_path(name)


def public_path(name: str) -> Path:
    collection, _, rest = name.partition(":")
    if collection not in COLLECTIONS:
        raise unknown("collection", collection, COLLECTIONS)
    return COLLECTIONS[collection](rest)


def _d4rl(name: str) -> Path:
    if name not in D4RL_FILES:
        raise unknown("D4RL dataset", name, D4RL_FILES)

    def fill(path: Path) -> None:
        file = D4RL_FILES[name]
        _fetch(f"d4rl/{file}", path, partial(from_server, f"{D4RL_HOST}/{file}"))
        if not has_keys(path, "observations"):
            raise InputError(f"What the server sent for {name} is not a D4RL file.")

    return _cached(f"d4rl/{name}.hdf5", fill)


def _og_marl(name: str) -> Path:
    scenario, quality = og_marl_scenario(name)

    def fill(folder: Path) -> None:
        file, archive = OG_MARL_FILES[scenario], folder / "download.zip"
        _fetch(f"og-marl/{file}", archive, partial(from_hub, OG_MARL_REPOSITORY, file))
        unpack(archive, folder)
        archive.unlink()
        if not any(folder.glob("*.vlt/*/manifest.ocdbt")):
            raise InputError(f"What the server sent for {scenario} holds no Vault.")

    vault = min(_cached(f"og-marl/{scenario}", fill).glob("*.vlt"))
    qualities = [path.name for path in vault.iterdir() if path.is_dir()]
    if quality and quality not in qualities:
        raise unknown(f"quality of {scenario}", quality, qualities)
    return vault / quality


def _minari(dataset_id: str) -> Path:
    if local := local_minari(dataset_id):
        return local
    if not MINARI_ID.fullmatch(dataset_id):
        raise InputError(f"'{dataset_id}' is not a Minari id, such as D4RL/door/human-v2.")
    repository, *inner = dataset_id.split("/")

    def fill(folder: Path) -> None:
        def fetch(name: str) -> Path:
            file, path = "/".join([*inner, "data", name]), folder / "data" / name
            from_host = partial(from_hub, f"{MINARI_OWNER}/{repository}", file)
            _fetch(f"minari/{repository}/resolve/main/{file}", path, from_host)
            return path

        metadata = parse_header(minari.Metadata, read_json(fetch(minari.HEADER)), minari.HEADER)
        kind = metadata.data_format
        if kind in ("arrow", "parquet"):
            for episode in range(metadata.total_episodes):
                fetch(f"{episode}/part-0.{kind}")
        elif not has_keys(fetch(minari.MAIN_FILE), "episode_0"):
            raise InputError(f"What the server sent for {dataset_id} is not a Minari file.")

    return _cached(f"minari/{dataset_id}", fill)


COLLECTIONS = {"d4rl": _d4rl, "minari": _minari, "og-marl": _og_marl}


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    """An entry appears whole or not at all. Runs that want the same one wait for the first."""
    path = cache_folder() / name
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            with atomic(path) as scratch:
                fill(scratch)
    return path


def _fetch(mirrored: str, path: Path, from_host: Callable[[Path], None]) -> None:
    """A mirror is a plain file server, with a folder for each collection's host."""
    if mirror := os.environ.get("MARL_OFFLINE_MIRROR"):
        from_server(f"{mirror.rstrip('/')}/{mirrored}", path)
    else:
        from_host(path)
