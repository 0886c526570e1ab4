"""New HDF5 files. HDF5 cannot recover from a failed write, so it is never told of one."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class _Patient(io.FileIO):
    """Keeps a failure, such as a full disk, for later."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    with _Patient(path, "w+") as target:
        try:
            with h5py.File(target, "w", track_order=True) as file:
                yield file
        finally:
            if target.failure:
                raise target.failure
