"""NumPy's files, with declared sizes checked first and nothing unpickled."""

from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np

from marl_offline.data.io.failures import decoding
from marl_offline.data.io.limits import array_bytes, check_declared, check_memory
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError


def map_npy(path: Path) -> Array:
    """A read-only view of the file."""
    try:
        with decoding():
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path.name} is damaged, cut short or pickled: {error}") from None
    if not array.ndim:
        raise InputError(f"{path.name} should hold rows, but holds a single value.")
    return array


def write_npy(path: Path, array: Array) -> None:
    """Python does the writing: given a real file, NumPy ignores a failure of its last bytes."""
    with path.open("wb") as file:
        np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)


def read_member(archive: ZipFile, name: str) -> Array:
    """One array of an `.npz` file."""
    entry, npy = archive.getinfo(f"{name}.npy"), np.lib.format
    with archive.open(entry) as stream:
        first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        with decoding():
            shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise InputError(f"'{name}' holds pickled objects, which are never loaded.")
        check_declared(array_bytes(shape, dtype), Path(str(archive.filename)).stat().st_size)
        check_memory(array_bytes(shape, dtype))
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
