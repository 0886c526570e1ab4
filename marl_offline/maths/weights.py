"""Weights that turn an average over logged actions into one over a better policy."""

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
