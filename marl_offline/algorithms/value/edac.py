"""EDAC (An et al., 2021): SAC-N whose critics are pushed to disagree away from the data.

L_Q += η / (N - 1) Σ_{i≠j} g_i · g_j,   g_i = ∇_a Q_i / ‖∇_a Q_i‖ at the logged action
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.value.sac_n import SACN, SACNConfig
from marl_offline.data.batching.batch import Batch
from marl_offline.settings import NonNegative


class EDACConfig(SACNConfig):
    critics: Annotated[int, Field(ge=2)] = 4
    diversity: NonNegative = 1.0
    """η, the weight of the penalty on critics whose action gradients align."""


def alignment(gradients: Tensor) -> Tensor:
    """`Σ_{i≠j} g_i · g_j / (N - 1)` for `[critic, ..., dimension]` gradients, made unit length."""
    units = gradients * (gradients.square().sum(-1, keepdim=True) + 1e-20).rsqrt()
    return (units.sum(0).square().sum(-1) - units.square().sum((0, -1))) / (len(units) - 1)


class EDAC(SACN):
    """SAC-N whose critics' action gradients are pushed apart."""

    name = "edac"
    Config = EDACConfig
    actions = ("continuous",)
    refusal = "Its penalty needs the gradient of Q in the action, which they lack. Use sac_n."

    config: EDACConfig

    def critic_losses(self, batch: Batch) -> Losses:
        now = batch.now
        # Each critic gets its own copy of the action, or their gradients would add up.
        actions = now.actions.expand(self.config.critics, 1, *now.actions.shape).clone()
        values = self.q.online(now)(actions.requires_grad_())
        (gradients,) = torch.autograd.grad(values.sum(), actions, create_graph=True)
        penalty = batch.mean(alignment(gradients[:, 0] * now.legal))
        return super().critic_losses(batch) | {"diversity_loss": self.config.diversity * penalty}
