"""Our own format: a folder with `dataset.json` and one memory-mappable `.npy` file per array."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.formats.npy import map_npy, write_npy
from marl_offline.data.io.limits import read_json
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.data.validation import check_layout
from marl_offline.errors import InputError
from marl_offline.files import PathLike, atomic, expanded

NAME = "marl-offline"
VERSION = 2
HEADER = "dataset.json"
SEAL = "header_sha256"  # since version 2
DTYPES = {
    "observations": ("float32", "uint8", "float64"),
    "actions": ("float32", "int32"),
    "rewards": ("float32",),
    "terminals": ("bool",),
    "present": ("bool",),
    "lengths": ("int64",),
    "endings": ("uint8",),
    "legal": ("bool",),
    "state": ("float32", "float64"),
    "sites": ("int32",),
    "times": ("float64",),
    "fills": ("int64",),
}
ANNOTATIONS = ("sites", "times", "fills")  # the arrays that `Dataset.fingerprint` leaves out


def recognises(path: Path) -> bool:
    return (path / HEADER).is_file()


def read(path: Path, time_limit: int | None) -> Dataset:
    header = read_json(path / HEADER)
    if header["version"] not in range(1, VERSION + 1):
        raise InputError(
            f"It has dataset format {header['version']}, and this release reads formats up to "
            f"{VERSION}. Upgrade marl-offline."
        )
    arrays = {name: map_npy(path / f"{name}.npy") for name in DTYPES if name in header["arrays"]}
    for name, array in arrays.items():
        if str(array.dtype) not in DTYPES[name]:
            raise InputError(f"'{name}' is {array.dtype}, but should be {DTYPES[name][0]}.")
    team = Team.model_validate(header["team"])
    seal, sentinels = _seal(header, arrays), header.get("sentinels")
    fills = dict(zip(header.get("filled", ()), arrays.pop("fills", ()), strict=True))
    data = Dataset(
        team,
        **arrays,
        fills=fills,
        sentinels=None if sentinels is None else tuple(map(float, sentinels)),
        origin=dict(header["origin"]),
        notes=tuple(map(str, header["notes"])),
        has_rewards=header["team_reward"] is not None,
    )
    check_layout(data)
    if (data.actions.dtype == np.float32) != (team.action_kind == "continuous"):
        raise InputError(f"'actions' is {data.actions.dtype}, but they are {team.action_kind}.")
    if header.get(SEAL, seal if header["version"] == 1 else None) != seal:
        raise InputError(
            f"The dataset was edited or is damaged: {HEADER} does not match its recorded hash."
        )
    return data


def _seal(header: dict[str, Any], arrays: dict[str, Array]) -> str:
    """A SHA-256 of the annotations and the header, which holds the hash of the other arrays."""
    content = {key: value for key, value in header.items() if key != SEAL}
    digest = hashlib.sha256(json.dumps(content).encode())
    for name in filter(arrays.__contains__, ANNOTATIONS):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def free_path(path: PathLike) -> Path:
    """Refuse a destination that already holds something, or that cannot be replaced."""
    path = Path(os.path.realpath(expanded(path)))
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another path, or remove it first.")
    if os.path.ismount(path) or (path.exists() and path.samefile(os.curdir)):
        raise InputError(f"{path} is a mount point or the current folder. Name a path inside it.")
    return path


def write(data: Dataset, path: PathLike) -> None:
    data.verify()
    fills = np.array([*data.fills.values()], np.int64) if data.fills else None
    annotations = {"sites": data.sites, "times": data.times, "fills": fills}
    arrays = data.arrays() | {
        name: np.asarray(own, DTYPES[name][0])
        for name, own in annotations.items()
        if own is not None
    }
    header = {
        "format": f"{NAME} dataset",
        "version": VERSION,
        "team_reward": "mean" if data.has_rewards else None,
        "team": data.team.model_dump(),
        "arrays": list(arrays),
        "sentinels": data.sentinels,
        "filled": list(data.fills),
        "origin": data.origin | {"sha256": data.fingerprint},
        "notes": data.notes,
    }
    header = json.loads(json.dumps(header, default=repr))  # as it will be read
    header[SEAL] = _seal(header, arrays)
    with atomic(free_path(path)) as folder:
        folder.mkdir()
        (folder / HEADER).write_text(json.dumps(header, indent=1), encoding="utf-8")
        for name, array in arrays.items():
            write_npy(folder / f"{name}.npy", array)
