"""PyTorch's CPU thread count, changed for a block only."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from marl_offline.processes import usable_cores

MAX_DEFAULT_THREADS = 4  # small networks gain nothing from more


def default_threads() -> int:
    return min(torch.get_num_threads(), usable_cores(), MAX_DEFAULT_THREADS)


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
