"""Proximal policy optimisation (Schulman et al., 2017), for `mappo` and `mb_icq`.

A   = Y - V(s),      Y the λ-return to the end of the window
L_V = ½ A²
L_π = -min(r Â, clip(r, 1 ± ε) Â),      r = π(a|h) / π_old(a|h),   Â = A, standardised
"""

import torch
from torch import Tensor

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.parts.q_learning import window_returns
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.masked import agent_mean
from marl_offline.maths.weights import capped_exp

CLIP = 0.2  # ε
LARGEST_RATIO = 10.0  # ε does not bound the loss of a bad action that has become likelier


def advantages_of(batch: Batch, values: Tensor, trace: float) -> tuple[Tensor, Losses]:
    """Â, standardised over each agent's steps, and L_V. `values` are those of `batch.both`."""
    mask = batch.valid
    advantage = window_returns(batch, values[:, 1:].detach(), trace) - values[:, :-1]
    centred = (advantage - agent_mean(advantage, mask)).detach() * mask
    standardised = centred / (agent_mean(centred.square(), mask).sqrt() + 1e-5)
    return standardised, {"value_loss": 0.5 * batch.mean(advantage.square())}


def clipped_loss(batch: Batch, log_ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    ratios = capped_exp(log_ratios, LARGEST_RATIO)
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
    return -batch.mean(gains)
