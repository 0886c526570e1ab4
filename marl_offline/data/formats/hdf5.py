"""HDF5 files that can give only their own numbers, in amounts that they can hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from marl_offline.data.building.endings import as_flags
from marl_offline.data.io.failures import decoding
from marl_offline.data.io.limits import array_bytes, check_declared, check_memory
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError


def has_keys(path: Path, *keys: str) -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with h5py.File(path) as file:
        return all(file.id.links.exists(key.encode()) for key in keys)


class Hdf5:
    def __init__(self, file: h5py.File, stored: int) -> None:
        self._file, self._stored = file, stored
        self._seen: set[str] = set()
        self._declared = 0

    def __contains__(self, key: str) -> bool:
        return key in self._file

    def __getitem__(self, key: str) -> h5py.Dataset:
        """Rows of numbers, still on disk."""
        source = self._numbers(key)
        if not source.ndim:
            raise InputError(f"'{key}' should hold rows, but holds a single value.")
        return source

    def _numbers(self, key: str) -> h5py.Dataset:
        source = self._checked(key)
        if source.dtype.kind not in "biuf" and h5py.check_vlen_dtype(source.dtype) != np.uint8:
            raise InputError(f"'{key}' should hold numbers, but holds {source.dtype}.")
        return source

    def get(self, key: str) -> h5py.Dataset | None:
        return self[key] if key in self._file else None

    def read(self, key: str) -> Array:
        source = self[key]
        check_memory(array_bytes(source.shape, source.dtype))
        return source[...]

    def flags(self, key: str) -> Array:
        """One flag for each row, from `[row]` or `[row, 1]`."""
        values = self.read(key)
        if values.size != len(values):
            raise InputError(f"'{key}' has shape {values.shape}, but should have one flag a row.")
        return as_flags(values.ravel(), key)

    def text(self, key: str) -> str:
        source = self._checked(key)
        with decoding():
            return str(source.asstr()[()])

    def number(self, key: str) -> float:
        source = self._numbers(key)
        if source.size != 1 or source.dtype.kind == "O":
            raise InputError(f"'{key}' should hold one number.")
        return source[...].item()

    def attributes(self) -> dict[str, Any]:
        with decoding():
            return {key: np.asarray(value).tolist() for key, value in self._file.attrs.items()}

    def _checked(self, key: str) -> h5py.Dataset:
        source = self._file.get(key)
        if not isinstance(source, h5py.Dataset) or source.shape is None:
            raise InputError(f"It has no array '{key}'.")
        if source.is_virtual or source.external:
            raise InputError(f"'{key}' is stored in another file, which is not read.")
        if key not in self._seen:
            self._seen.add(key)
            with decoding():
                dtype = source.dtype
            self._declared += array_bytes(source.shape, dtype)
            chunk = array_bytes(source.chunks or (), dtype)
            check_declared(max(self._declared, chunk), self._stored)
        return source


def _outward(name: bytes, link: Any) -> bytes | None:
    return None if link.type in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT) else name


@contextmanager
def open_hdf5(path: Path) -> Iterator[Hdf5]:
    with h5py.File(path, rdcc_nbytes=0) as file:  # readers take whole chunks, and each only once
        if name := file.id.links.visit(_outward, info=True):
            raise InputError(f"{repr(name)[1:]} links to another file, which is not read.")
        yield Hdf5(file, path.stat().st_size)
