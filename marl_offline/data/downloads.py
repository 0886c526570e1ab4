"""Public datasets by name, downloaded once into a cache."""

import os
import re
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock

from marl_offline.console import progress_bar
from marl_offline.data.archives import require_disk, unpack
from marl_offline.data.failures import reading
from marl_offline.data.formats import minari
from marl_offline.data.formats.hdf5 import has_keys
from marl_offline.data.formats.minari_writer import minari_root
from marl_offline.data.limits import read_json
from marl_offline.data.public import D4RL_FILES, HOSTS, OG_MARL_FILES
from marl_offline.errors import InputError, unknown
from marl_offline.files import atomic

TIMEOUT_SECONDS = 60
BLOCK_BYTES = 1 << 20
MINARI_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+", re.ASCII)


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("MARL_OFFLINE_CACHE") or shared / "marl-offline").expanduser()


def is_public_name(name: str) -> bool:
    return name.startswith(tuple(f"{collection}:" for collection in HOSTS))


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
    if collection not in HOSTS:
        raise unknown("collection", collection, HOSTS)
    return {"d4rl": _d4rl, "minari": _minari, "og-marl": _og_marl}[collection](rest)


def _d4rl(name: str) -> Path:
    if name not in D4RL_FILES:
        raise unknown("D4RL dataset", name, D4RL_FILES)

    def fill(path: Path) -> None:
        _fetch("d4rl", D4RL_FILES[name], path)
        if not has_keys(path, "observations"):
            raise InputError(f"What the server sent for {name} is not a D4RL file.")

    return _cached(f"d4rl/{name}.hdf5", fill)


def _og_marl(name: str) -> Path:
    scenario, _, quality = (name, "", "") if name in OG_MARL_FILES else name.rpartition("/")
    if scenario not in OG_MARL_FILES or not re.fullmatch(r"[-\w]*", quality):
        raise unknown("OG-MARL dataset", name, OG_MARL_FILES)

    def fill(folder: Path) -> None:
        archive = folder / "download.zip"
        _fetch("og-marl", OG_MARL_FILES[scenario], archive)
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
        def fetch(file: str) -> Path:
            remote = "/".join([repository, "resolve/main", *inner, "data", file])
            _fetch("minari", remote, folder / "data" / file)
            return folder / "data" / file

        metadata = read_json(fetch(minari.HEADER))
        kind = metadata.get("data_format", "hdf5")
        if kind in ("arrow", "parquet"):
            for episode in range(metadata["total_episodes"]):
                fetch(f"{episode}/part-0.{kind}")
        elif not has_keys(fetch(minari.MAIN_FILE), "episode_0"):
            raise InputError(f"What the server sent for {dataset_id} is not a Minari file.")

    return _cached(f"minari/{dataset_id}", fill)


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


def _fetch(collection: str, remote: str, path: Path) -> None:
    mirror = os.environ.get("MARL_OFFLINE_MIRROR")
    url = f"{mirror.rstrip('/')}/{collection}/{remote}" if mirror else HOSTS[collection] + remote
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            require_disk(path.parent, size)
            with progress_bar(f"{remote} (MiB)", size >> 20 or None) as show:
                while block := response.read(BLOCK_BYTES):
                    file.write(block)
                    show(file.tell() >> 20, "")
            if file.tell() < size:
                raise OSError(f"it stopped after {file.tell():,} of {size:,} bytes")
    except (OSError, HTTPException) as error:
        raise InputError(f"Cannot download {url}: {error}") from error
