"""Ways to run the same update: as written, from a recorded tape, compiled, or as a CUDA graph."""

from typing import Literal, NamedTuple

import torch

EngineName = Literal["eager", "replay", "fused", "cuda_graph"]
Products = Literal["float32", "bfloat16", "torch"]
RECORDING_PAYS = 100  # updates
COMPILING_PAYS = 500


class Engine(NamedTuple):
    name: EngineName
    products: Products
    threads: int


def default_engine(device: torch.device, steps: int) -> EngineName:
    """The fastest engine whose set-up a run of this length pays back."""
    if steps < RECORDING_PAYS:
        return "eager"
    if device.type == "cuda":
        return "cuda_graph"
    return "replay" if steps < COMPILING_PAYS else "fused"
