"""Mahalanobis distances of each agent's `[row, agent, width]` values from its usual ones."""

import torch
from torch import Tensor

LEAST_VARIANCE = 0.01  # of standardised values, in any direction


def whitening(values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """The `[agent, 1, width]` centre and the `[agent, width, width]` matrix."""
    values, shares = values.transpose(0, 1).double(), present.T[..., None].double()
    shares = shares / shares.sum(1, keepdim=True).clamp(min=1)
    centre = (values * shares).sum(1, keepdim=True)
    variances, axes = torch.linalg.eigh(((values - centre) * shares).mT @ (values - centre))
    axes = axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()  # alike on any device
    matrix = axes * (variances.clamp(min=0) + LEAST_VARIANCE).rsqrt()[:, None]
    return centre.float(), matrix.float()


def distances(values: Tensor, centre: Tensor, matrix: Tensor) -> Tensor:
    """`[row, agent]`."""
    return ((values.transpose(0, 1) - centre) @ matrix).square().sum(-1).sqrt().transpose(0, 1)
