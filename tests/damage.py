"""Seeded damage to files: to their bytes, and to the structure that the bytes hold."""

import json
from pathlib import Path

import h5py
import numpy as np

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**12,
    10**30,
    float("nan"),
    "",
    "x",
    [],
    [[1]],
    {},
    {"a": 1},
]
ARRAY_CHANGES = [
    lambda a: a[:-1],
    lambda a: a[:0],
    lambda a: a[:1],
    lambda a: a[..., :0],
    lambda a: a[..., :1],
    lambda a: a[..., None],
    lambda a: a.ravel(),
    lambda a: a.ravel()[:1].sum(),
    lambda a: a.T,
    lambda a: np.concatenate([a, a], -1),
    np.zeros_like,
    np.ones_like,
    lambda a: a.astype("S4"),
    lambda a: a.astype(bool),
    lambda a: a.astype(complex),
    lambda a: a.astype(">f8"),
    lambda a: a.astype(float) - 1.5,
    lambda a: a.astype(float) * 1e300,
    lambda a: np.full(a.shape, np.nan),
    lambda a: np.full(a.shape, -1),
    lambda a: np.full(a.shape, 2**62),
]


def damaged_bytes(content, rng):
    """Cut short, or with a few bytes changed, lost or zeroed; often in the header."""
    content = bytearray(content)
    at = rng.randrange(max(1, min(len(content), rng.choice([200, 4000, len(content)]))))
    kind = rng.randrange(5)
    if kind == 0:
        del content[at:]
    elif kind == 1:
        del content[at : at + rng.randint(1, 9)]
    elif kind == 2:
        content[at : at + 64] = bytes(64)
    else:
        content[at : at + 1] = rng.randbytes(1)
    return bytes(content)


def damaged_value(value, rng):
    """A JSON value with one entry dropped or made odd."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = damaged_value(value[key], rng)
    return value


def _damaged_array(array, rng):
    with np.errstate(all="ignore"):
        return rng.choice(ARRAY_CHANGES)(np.atleast_1d(array))


def _damage_hdf5(path, rng):
    with h5py.File(path, "r+") as file:
        names = []
        file.visit(names.append)
        name = rng.choice(names)
        is_array = isinstance(file[name], h5py.Dataset) and file[name].dtype.kind in "biuf"
        array = file[name][()] if is_array else np.ones(3)
        del file[name]
        if rng.random() < 0.1:
            file[name] = rng.choice([h5py.Empty("f"), h5py.SoftLink("/nowhere"), file["/"]])
        elif rng.random() < 0.9:
            file[name] = _damaged_array(array, rng)


def damage(source: Path, rng):
    """Change one file of a file or folder, in place. Returns it with its earlier content."""
    path = rng.choice(sorted(filter(Path.is_file, [source, *source.rglob("*")])))
    content, suffix = path.read_bytes(), path.suffix if rng.random() < 0.6 else ""
    if suffix in (".h5", ".hdf5"):
        _damage_hdf5(path, rng)
    elif suffix == ".npy":
        np.save(path, _damaged_array(np.load(path), rng))
    elif suffix == ".npz":
        arrays = dict(np.load(path))
        name = rng.choice(sorted(arrays))
        np.savez(path, **arrays | {name: _damaged_array(arrays[name], rng)})
    elif suffix == ".json":
        path.write_text(json.dumps(damaged_value(json.loads(content), rng)))
    else:
        path.write_bytes(damaged_bytes(content, rng))
    return path, content
