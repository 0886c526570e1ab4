"""Our own format: a folder with `dataset.json` and one memory-mappable `.npy` file per array."""

import json
import os
from pathlib import Path

import numpy as np

from marl_offline.data.checks import check_layout
from marl_offline.data.dataset import Dataset
from marl_offline.data.formats.npy import map_npy, write_npy
from marl_offline.data.limits import read_json
from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.files import PathLike, atomic, expanded

NAME = "marl-offline"
VERSION = 1
HEADER = "dataset.json"
DTYPES = {
    "observations": ("float32", "uint8"),
    "actions": ("float32", "int32"),
    "rewards": ("float32",),
    "terminals": ("bool",),
    "present": ("bool",),
    "lengths": ("int64",),
    "endings": ("uint8",),
    "legal": ("bool",),
    "state": ("float32",),
}


def recognises(path: Path) -> bool:
    return (path / HEADER).is_file()


def read(path: Path, time_limit: int | None) -> Dataset:
    header = read_json(path / HEADER)
    if header["version"] != VERSION:
        raise InputError(
            f"It has dataset format {header['version']}, and this release reads format {VERSION}. "
            "Upgrade marl-offline."
        )
    arrays = {name: map_npy(path / f"{name}.npy") for name in DTYPES if name in header["arrays"]}
    for name, array in arrays.items():
        if str(array.dtype) not in DTYPES[name]:
            raise InputError(f"'{name}' is {array.dtype}, but should be {DTYPES[name][0]}.")
    team = Team.model_validate(header["team"])
    data = Dataset(
        team,
        **arrays,
        origin=dict(header["origin"]),
        notes=tuple(map(str, header["notes"])),
        has_rewards=header["team_reward"] is not None,
    )
    check_layout(data)
    if (data.actions.dtype == np.float32) != (team.action_kind == "continuous"):
        raise InputError(f"'actions' is {data.actions.dtype}, but they are {team.action_kind}.")
    return data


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
    header = {
        "format": f"{NAME} dataset",
        "version": VERSION,
        "team_reward": "mean" if data.has_rewards else None,
        "team": data.team.model_dump(),
        "arrays": list(data.arrays()),
        "origin": data.origin | {"sha256": data.fingerprint},
        "notes": data.notes,
    }
    with atomic(free_path(path)) as folder:
        folder.mkdir()
        (folder / HEADER).write_text(json.dumps(header, indent=1, default=repr), encoding="utf-8")
        for name, array in data.arrays().items():
            write_npy(folder / f"{name}.npy", array)
