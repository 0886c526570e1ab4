"""The entropy temperature of SAC-style actors."""

from torch import Tensor, nn

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.parts.multiplier import Multiplier
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Draws
from marl_offline.networks.specs import TeamSpec


class Temperature(nn.Module):
    """Fixed for discrete actions. Otherwise it is learned, for an entropy of -1 a dimension."""

    def __init__(self, layout: TeamSpec, start: float) -> None:
        super().__init__()
        self.start = start
        self.learned = None if layout.discrete else Multiplier(layout, start)

    def forward(self) -> Tensor | float:
        return self.start if self.learned is None else self.learned().detach()

    def losses(self, batch: Batch, draws: Draws) -> Losses:
        entropy = -draws.mean(draws.log_probs).detach()
        losses = {"entropy": batch.mean(entropy)}
        if self.learned is not None:
            excess_entropy = entropy + batch.now.legal.sum(-1)
            losses["temperature_loss"] = batch.mean(self.learned().log() * excess_entropy)
        return losses
