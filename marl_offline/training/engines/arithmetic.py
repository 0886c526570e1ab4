"""How updates round, which is the same on every engine."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


@contextmanager
def plain_attention() -> Iterator[None]:
    """PyTorch skips its inference kernel while recording, so eager updates must skip it too."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def flushes_denormals() -> bool:
    return sys.float_info.min / 2 == 0


@contextmanager
def flushed_denormals() -> Iterator[None]:
    """Let the CPU take numbers below 1e-38 as zero, since it is slow on them.

    The mode belongs to a thread, and one that is born in it keeps it. So with several threads,
    it would outlive the block and make results depend on when each began.
    """
    if torch.get_num_threads() > 1 or flushes_denormals():  # or the caller has set it
        yield
        return
    np.finfo(np.float32), np.finfo(np.float64)  # NumPy measures these once, and must not do it now
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def clear_denormals(moments: Iterable[Tensor]) -> None:
    """A silent unit's moments decay to a denormal number, where rounding holds them for ever."""
    for moment in moments:
        moment.masked_fill_(moment.abs() < torch.finfo(moment.dtype).tiny, 0)
