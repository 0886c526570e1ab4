"""Sizes that a file declares are checked before anything of that size is made."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from marl_offline.data.spaces import Array
from marl_offline.errors import InputError

MAX_AGENTS = 10_000
MAX_CHOICES = 1 << 16
MAX_JSON_BYTES = 64 << 20
MAX_EXPANSION = 2000  # gzip cannot pass 1,032, even on zeros
SMALL_BYTES = 64 << 20  # up to here, any expansion is harmless


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.2f} MB"


def stored_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def check_declared(declared: int, stored: int) -> None:
    """Refuse content that no compression could have fitted into the bytes on disk."""
    if declared > max(SMALL_BYTES, MAX_EXPANSION * stored):
        raise InputError(
            f"It declares {size_text(declared)} of data, but takes {size_text(stored)} on disk. "
            "It is damaged, or was never filled."
        )


def check_memory(size: int) -> None:
    if not hasattr(os, "sysconf"):  # Windows refuses such an allocation by itself
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > memory:
        raise InputError(
            f"It needs {size_text(size)} of memory, and this machine has {size_text(memory)}. "
            "Only marl-offline's own format is read from disk in place."
        )


def check_agents(count: int) -> None:
    if not 1 <= count <= MAX_AGENTS:
        raise InputError(f"It has {count:,} agents, but a team has 1 to {MAX_AGENTS:,}.")


def array_bytes(shape: Sequence[int], dtype: DTypeLike) -> int:
    return math.prod(map(int, shape)) * np.dtype(dtype).itemsize


def allocate(shape: Sequence[int], dtype: DTypeLike) -> Array:
    check_memory(array_bytes(shape, dtype))
    return np.zeros(shape, dtype)


def read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path.name} is over {MAX_JSON_BYTES >> 20} MiB, too large for a header.")
    values = json.loads(path.read_bytes())
    if not isinstance(values, dict):
        raise InputError(f"{path.name} should hold a JSON object.")
    return values
