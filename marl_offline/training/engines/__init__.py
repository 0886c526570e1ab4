"""Ways to run the same update: as written, from a recorded tape, or as a CUDA graph."""

from collections.abc import Callable
from typing import Literal

import torch

from marl_offline.errors import TrainingError
from marl_offline.training.engines.replay import replay
from marl_offline.training.engines.simplify import simplify
from marl_offline.training.engines.tape import record
from marl_offline.training.learner import Learner

EngineName = Literal["eager", "replay", "fused", "cuda_graph"]
Step = Callable[[], None]
CUDA_WARM_UP = 3
RECORDING_PAYS = 100  # updates
COMPILING_PAYS = 1000


def default_engine(device: torch.device, steps: int) -> EngineName:
    """The fastest engine whose set-up a run of this length pays back."""
    if steps < RECORDING_PAYS:
        return "eager"
    if device.type == "cuda":
        return "cuda_graph"
    return "replay" if steps < COMPILING_PAYS else "fused"


def accelerate(step: Step, engine: EngineName, learner: Learner) -> Step:
    """A faster `step`. Its trial runs leave the learner as it was, so resuming stays exact."""
    if engine == "eager":
        return step
    before, tensors = learner.snapshot(), learner.state()
    if engine == "cuda_graph":
        fast = _capture(step, learner.device)
    else:
        fast = replay(simplify(record(step)), fused=engine == "fused")
    for name, tensor in learner.state().items():
        if name not in tensors or tensor.data_ptr() != tensors[name].data_ptr():
            raise TrainingError(
                f"The update replaces {name}, so it cannot be replayed. Change it in place, as "
                "with copy_(), or use engine=eager."
            )
    learner.restore(before)
    return fast


def _capture(step: Step, device: torch.device) -> Step:
    with torch.cuda.device(device):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(CUDA_WARM_UP):
                step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            step()
    return graph.replay
