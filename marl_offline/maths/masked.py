"""Reductions over valid steps. Statistics for each agent let learners be isolated."""

import torch
from torch import Tensor

EXCLUDED = -1e30  # finite, since 0 * -inf is NaN
BATCH_AND_TIME = (-3, -2)


def agent_mean(values: Tensor, mask: Tensor) -> Tensor:
    """`[..., agent]`: each agent's mean over its valid steps, or 0 if it has none."""
    _require_fit(values, mask)
    shares = mask / mask.sum(BATCH_AND_TIME, keepdim=True).clamp(min=1)
    return (values * shares).sum(BATCH_AND_TIME)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean over valid steps, whichever agent's they are, and over any leading axes."""
    _require_fit(values, mask)
    return (values * (mask / mask.sum().clamp(min=1))).sum((-3, -2, -1)).mean()


def _require_fit(values: Tensor, mask: Tensor) -> None:
    if values.shape[-3:-1] != mask.shape[-3:-1] or values.shape[-1] not in (1, mask.shape[-1]):
        raise ValueError(f"values {tuple(values.shape)} do not fit the mask {tuple(mask.shape)}")


def moments(table: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each agent's mean and standard deviation over a `[row, agent]` table."""
    mean = agent_mean(table[None], mask[None])
    return mean, agent_mean((table - mean)[None].square(), mask[None]).sqrt()


def exclude(values: Tensor, allowed: Tensor) -> Tensor:
    """Keep disallowed entries out of any max, softmax or logsumexp that follows."""
    return torch.where(allowed, values, EXCLUDED)
