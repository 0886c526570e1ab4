"""Early stopping inside updates of a fixed shape: a network's best weights so far are kept."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

AVERAGING_RATE = 0.03  # the average smooths out a learning rate that is still high


class BestWeights(nn.Module):
    least_error: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.register_buffer("least_error", torch.tensor(torch.finfo().max))

    @torch.no_grad()
    def follow(self, network: nn.Module) -> None:
        for own, weight in zip(self.average.parameters(), network.parameters(), strict=True):
            own.lerp_(weight, AVERAGING_RATE)

    @torch.no_grad()
    def check(self, error_of: Callable[[nn.Module], Tensor]) -> Tensor:
        """Keep the running average if its error is the least so far, and return that error."""
        error = error_of(self.average)
        is_best = error < self.least_error
        for own, weight in zip(self.best.parameters(), self.average.parameters(), strict=True):
            own.copy_(torch.where(is_best, weight, own))
        self.least_error.copy_(torch.where(is_best, error, self.least_error))
        return error
