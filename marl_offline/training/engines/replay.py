"""Replays a tape on fixed memory, as a CUDA graph does on a GPU.

Autograd, views, allocation and unused results all drop out, and nothing is compiled.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from marl_offline.training.engines.kernels import Kernel, bind
from marl_offline.training.engines.tape import Buffer, Call, View, substitute


def replay(calls: list[Call], fused: bool, tuned: bool = True) -> Callable[[], None]:
    """Without `fused` and `tuned`, every kernel rounds as the recorded one did."""
    _lay_out(calls)

    @cache
    def tensor(view: View) -> Tensor:
        assert view.buffer.storage is not None
        empty = torch.empty(0, dtype=view.dtype)
        return empty.set_(view.buffer.storage, view.offset, view.shape, view.strides)

    kernels: list[Kernel] = []
    with torch.inference_mode():
        for call in calls:
            args, kwargs, results = substitute((call.args, call.kwargs, call.results), View, tensor)
            kernels += bind(call, args, kwargs, results, fused, tuned)

    @torch.inference_mode()
    def run() -> None:
        for kernel in kernels:
            kernel()

    return run


def _lay_out(calls: list[Call]) -> None:
    """Give temporaries memory, reusing the block freed last, which is likeliest to be cached."""
    last_use = {
        buffer: index
        for index, call in enumerate(calls)
        for buffer in (*call.reads, *call.writes)
        if buffer.storage is None
    }
    expiring: defaultdict[int, list[Buffer]] = defaultdict(list)
    for buffer, index in last_use.items():
        expiring[index].append(buffer)
    free: defaultdict[int, list[torch.UntypedStorage | None]] = defaultdict(list)
    for index, call in enumerate(calls):
        for buffer in call.writes:
            if buffer.storage is None:
                spare = free[buffer.size]
                buffer.storage = spare.pop() if spare else torch.UntypedStorage(buffer.size)
        for buffer in expiring[index]:
            free[buffer.size].append(buffer.storage)
