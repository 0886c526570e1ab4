"""How many CPU threads a run uses.

PyTorch's threads meet after every operation, so one that loses its core stalls them all. They are
therefore used only on request. The threads of a compiled update are safe on a busy machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from marl_offline.processes import usable_cores

MAX_DEFAULT_THREADS = 4  # small networks gain nothing from more
_update_threads: ContextVar[int | None] = ContextVar("update_threads", default=None)


def update_threads() -> int:
    """The threads that a compiled update may use."""
    return _update_threads.get() or min(
        torch.get_num_threads(), usable_cores(), MAX_DEFAULT_THREADS
    )


@contextmanager
def run_threads(asked: int | None) -> Iterator[None]:
    """Apply the `threads` setting."""
    token = _update_threads.set(asked or update_threads())
    try:
        with cpu_threads(asked or 1):
            yield
    finally:
        _update_threads.reset(token)


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Set PyTorch's own count."""
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)
