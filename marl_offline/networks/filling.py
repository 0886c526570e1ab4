"""Stands in for the values that an observation lacks, as loading a log does."""

import torch
from torch import Tensor, nn

from marl_offline.data.batching.scaling import Scaling


class Filling(nn.Module):
    """A missing value is the agent's last known one, or else the column's median.

    Its memory holds scaled values less those of the medians, so that it can start as zeros.
    """

    medians: Tensor

    def __init__(self, scaling: Scaling, sentinels: tuple[float, ...]) -> None:
        super().__init__()
        self.sentinels = sentinels
        self.register_buffer("medians", torch.zeros_like(scaling.observation.shift))

    def forward(self, raw: Tensor, memory: Tensor, scaling: Scaling) -> tuple[Tensor, Tensor]:
        """Scaled observations, and the next memory."""
        known = raw.isfinite()
        for sentinel in self.sentinels:
            known = known & (raw != torch.tensor(sentinel, dtype=self.medians.dtype))
        usual = scaling.observe(self.medians)
        seen = torch.where(known, scaling.observe(raw), memory + usual)
        return seen, seen - usual
