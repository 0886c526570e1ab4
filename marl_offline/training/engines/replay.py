"""Replays a tape on fixed memory with PyTorch's kernels, as a CUDA graph does on a GPU.

Autograd, views, allocation and unused results all drop out, and nothing is compiled.
"""

from collections.abc import Callable
from functools import cache

import torch

from marl_offline.training.engines.kernels import bind
from marl_offline.training.engines.memory import Memory
from marl_offline.training.engines.schedule import Schedule, Step
from marl_offline.training.engines.tape import UNFILLED, Call


def replay(calls: list[Call]) -> Callable[[], None]:
    """Every kernel rounds as the recorded one did."""
    calls = [call for call in calls if call.operator.overloadpacket not in UNFILLED]
    tensor = cache(Memory(Schedule(list(map(Step.of, calls)), threads=1)).tensor)
    with torch.inference_mode():
        kernels = [bind(call, tensor) for call in calls]

    @torch.inference_mode()
    def run() -> None:
        for kernel in kernels:
            kernel()

    return run
