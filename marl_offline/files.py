"""Atomic writes: a reader sees the old content or the new, never a part."""

import errno
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from marl_offline.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
TAG_DIGITS = 8


def expanded(path: PathLike) -> Path:
    """`path` with `~` filled in. As in a shell, `~name` stays as it is if it is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in a failure of the system, such as a full disk, which names no file itself."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` once complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path)
    scratch = _scratch_for(path)
    with writing(path):
        try:
            yield scratch
            for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
                with file.open("r+b") as handle:
                    os.fsync(handle.fileno())
            scratch.replace(path)
        except OSError as error:
            taken = error.errno == errno.ENOENT and str(scratch) in str(error.filename)
            if taken or error.errno == errno.ENOTEMPTY:
                raise InputError(f"Another process has taken {path} meanwhile.") from error
            raise
        finally:
            _remove(scratch)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _scratch_for(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid4().hex[:TAG_DIGITS]}{PARTIAL}")


def _remove_leftovers(path: Path) -> None:
    """Free the space that killed writers of this path took.

    A leftover is moved first, so that a writer that still lives fails, and cannot publish a part.
    """
    pattern = f".{glob.escape(path.name)}.{'[0-9a-f]' * TAG_DIGITS}{PARTIAL}"
    for leftover in list(path.parent.glob(pattern)):
        with suppress(OSError):  # it is another user's, or has gone
            _remove(leftover.rename(_scratch_for(path)))


def _remove(scratch: Path) -> None:
    if scratch.is_dir():
        shutil.rmtree(scratch)
    elif scratch.exists():
        scratch.unlink()


def free_path(path: PathLike) -> Path:
    """Refuse a destination that already holds something, or that cannot be replaced."""
    path = Path(os.path.realpath(expanded(path)))
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another path, or remove it first.")
    if os.path.ismount(path) or (path.exists() and path.samefile(os.curdir)):
        raise InputError(f"{path} is a mount point or the current folder. Name a path inside it.")
    return path


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("MARL_OFFLINE_CACHE") or shared / "marl-offline").expanduser()
