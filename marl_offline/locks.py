"""One process at a time in a folder. The system frees the lock of a process that is killed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from marl_offline.errors import InputError


@contextmanager
def locked(file: Path, refusal: str) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file)
    try:
        claim = lock.acquire(timeout=0)
    except Timeout:
        raise InputError(refusal) from None
    with claim:
        yield
