"""Writes our own format: `dataset.json`, and one memory-mappable `.npy` file per array."""

import hashlib
import json
from typing import Any

import numpy as np

from marl_offline.data.episode_arrays import EpisodeArrays
from marl_offline.data.formats.npy import write_npy
from marl_offline.data.spaces import Array
from marl_offline.files import PathLike, atomic, free_path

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
    "figures": ("float32",),
}
ANNOTATIONS = ("sites", "times", "fills", "figures")  # which `Dataset.fingerprint` leaves out


def seal_of(header: dict[str, Any], arrays: dict[str, Array]) -> str:
    """A SHA-256 of the annotations and the header, which holds the hash of the other arrays."""
    content = {key: value for key, value in header.items() if key != SEAL}
    digest = hashlib.sha256(json.dumps(content).encode())
    for name in filter(arrays.__contains__, ANNOTATIONS):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def write(data: EpisodeArrays, path: PathLike) -> None:
    data.verify()
    fills = np.array([*data.fills.values()], np.int64) if data.fills else None
    figures = np.stack([*data.figures.values()]) if data.figures else None
    annotations = {"sites": data.sites, "times": data.times, "fills": fills, "figures": figures}
    arrays = data.arrays() | {
        name: np.asarray(own, DTYPES[name][0])
        for name, own in annotations.items()
        if own is not None
    }
    header = {
        "format": "marl-offline dataset",
        "version": VERSION,
        "team_reward": "mean" if data.has_rewards else None,
        "team": data.team.model_dump(),
        "arrays": list(arrays),
        "sentinels": data.sentinels,
        "filled": list(data.fills),
        "figures": list(data.figures),
        "origin": data.origin | {"sha256": data.fingerprint},
        "notes": data.notes,
    }
    header = json.loads(json.dumps(header, default=repr))  # as it will be read
    header[SEAL] = seal_of(header, arrays)
    with atomic(free_path(path)) as folder:
        folder.mkdir()
        (folder / HEADER).write_text(json.dumps(header, indent=1), encoding="utf-8")
        for name, array in arrays.items():
            write_npy(folder / f"{name}.npy", array)
