"""Distances between action distributions, one value for each step and agent."""

import math
from typing import Literal

import torch
from torch import Tensor

from marl_offline.maths.distributions import Categorical, Distribution, Factored, Gaussian

Kernel = Literal["laplacian", "gaussian"]


def squared_mmd(first: Tensor, second: Tensor, kernel: Kernel, bandwidth: float) -> Tensor:
    """Between two sets of `[draw, ..., dimension]` samples, over all pairs.

    The kernel is `exp(-distance / bandwidth)`, with the L1 or the squared L2 distance.
    """

    def similarity(left: Tensor, right: Tensor) -> Tensor:
        gaps = left[:, None] - right
        distance = (gaps.abs() if kernel == "laplacian" else gaps.square()).sum(-1)
        return (distance / -bandwidth).exp().mean((0, 1))

    return similarity(first, first) + similarity(second, second) - 2 * similarity(first, second)


def one_hot_squared_mmd(first: Categorical, second: Categorical, bandwidth: float) -> Tensor:
    """The exact value of `squared_mmd` on one-hot actions, which is alike for both kernels."""
    return (1 - math.exp(-2 / bandwidth)) * (first.probs - second.probs).square().sum(0)


def gaussian_kl_parts(first: Gaussian, second: Gaussian) -> Tensor:
    """`[2, ...]`: KL(first ‖ second) if only the mean differed, and if only the deviation did."""
    shift = (first.mean - second.mean) * (-first.log_std).exp()
    log_ratio = (first.log_std - second.log_std).expand_as(shift)
    parts = torch.stack([0.5 * shift.square(), 0.5 * (2 * log_ratio).expm1() - log_ratio])
    return (parts * first.dimensions).sum(-1)


def kl(first: Distribution, second: Distribution) -> Tensor:
    """The exact KL(first ‖ second) of two distributions of one kind."""
    if isinstance(first, Gaussian) and isinstance(second, Gaussian):
        shift = (first.mean - second.mean) * (-second.log_std).exp()
        of_means = (0.5 * shift.square() * first.dimensions).sum(-1)
        return of_means + gaussian_kl_parts(first, second)[1]
    if isinstance(first, Factored) and isinstance(second, Factored):
        ours, theirs = (part.logits.log_softmax(-1).clamp(min=-1e4) for part in (first, second))
        return (ours.exp() * (ours - theirs)).sum((-2, -1))
    draws = first.draws()
    return draws.mean(draws.log_probs - second.log_prob(draws.actions))
