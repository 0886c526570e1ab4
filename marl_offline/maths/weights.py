"""Weights that turn an average over logged actions into one over a better policy."""

import math

import torch
from torch import Tensor

from marl_offline.maths.masked import BATCH_AND_TIME, agent_mean, exclude


def batch_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """`exp(scores)`, scaled to average 1 over each agent's valid steps. A lone step gets 1."""
    scores = exclude(scores, mask > 0)
    weights = (scores - scores.amax(BATCH_AND_TIME, keepdim=True)).exp() * mask
    return weights / agent_mean(weights, mask).clamp(min=1e-30)


def log_partition(scores: Tensor, log_shares: Tensor) -> Tensor:
    """`log E exp(scores)` over the first axis, whose entries have the given log weights."""
    return (scores + log_shares).logsumexp(0)


def effective_share(weights: Tensor, mask: Tensor) -> Tensor:
    """`[agent]`: the effective sample size as a share of the valid steps."""
    return agent_mean(weights, mask).square() / agent_mean(weights.square(), mask).clamp(min=1e-30)


def capped_exp(scores: Tensor, cap: float) -> Tensor:
    """`min(exp(scores), cap)`, without overflow."""
    return scores.clamp(max=math.log(cap)).exp()


def min_max_mix(values: Tensor, pessimism: float) -> Tensor:
    """Over an ensemble: `λ min + (1 - λ) max`."""
    least = values.amin(0)
    return least if pessimism == 1 else torch.lerp(values.amax(0), least, pessimism)


def best_of_n_shares(values: Tensor, probs: Tensor, count: int) -> Tensor:
    """The chance that each choice (first axis) has the greatest value in `count` draws."""
    index = torch.arange(len(values), device=values.device).reshape(-1, *[1] * values.ndim)
    others, earlier = values[:, None], index < index.transpose(0, 1)
    beaten = (others < values) | ((others == values) & earlier)
    below = (probs[:, None] * beaten).sum(0)
    return (below + probs) ** count - below**count


def top_share(scores: Tensor, mask: Tensor, share: float) -> Tensor:
    """Of `[item, agent]` scores, each agent's best `share`: at least one, and all that tie."""
    ranked = exclude(scores, mask).sort(0, descending=True).values
    last = ((mask.sum(0, keepdim=True).double() * share + 1e-9).long() - 1).clamp(min=0)
    return mask & (scores >= ranked.gather(0, last))
