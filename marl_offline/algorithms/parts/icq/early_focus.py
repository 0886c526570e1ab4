"""`early_focus`: an early mistake spoils more steps, so early steps count more in cloning."""

import torch
from torch import Tensor

from marl_offline.data.batching.batch import Batch
from marl_offline.data.robust import usual_length
from marl_offline.data.spaces import Array
from marl_offline.maths.masked import agent_mean


class EarlyFocus:
    """It fades with the share of episodes that end early, since survival can be the aim."""

    def __init__(self, strength: float, lengths: Array) -> None:
        self.usual_length = usual_length(lengths)
        self.strength = strength * float((lengths >= self.usual_length).mean())

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Tensor:
        """A weight for each step, with a mean of 1."""
        weights = (-self.strength * (batch.elapsed / self.usual_length).clamp(max=1)).exp()
        return weights / agent_mean(weights, batch.valid).clamp(min=1e-10)
