"""Optimisers whose state and learning rate are tensors, so that a step can be replayed."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_offline.algorithms.config import AlgorithmConfig


class Optimiser:
    """Adam or RMSprop for one network, with PyTorch's default constants."""

    def __init__(self, network: nn.Module, config: AlgorithmConfig) -> None:
        self.config = config
        self.weights: list[Tensor] = [w for w in network.parameters() if w.requires_grad]
        self.means = [torch.zeros_like(weight) for weight in self.weights]
        self.squares = [torch.zeros_like(weight) for weight in self.weights]
        self.count = self.weights[0].new_zeros(())
        self.factor = self.weights[0].new_ones(())  # on the learning rate, set by the schedule

    def state(self) -> dict[str, Tensor]:
        moments = {"mean": self.means, "square": self.squares}
        named = {f"{k}.{i}": part for k, parts in moments.items() for i, part in enumerate(parts)}
        return named | {"count": self.count}

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], full_rate: float) -> None:
        rate = self.factor * full_rate
        gradients = [gradient.contiguous() for gradient in gradients]
        if self.config.max_gradient_norm:
            gradients = clip_by_weight_set(gradients, self.config.max_gradient_norm)
        self.count += 1
        if self.config.optimiser == "adam":
            counts = [self.count] * len(gradients)
            torch._fused_adam_(
                self.weights, gradients, self.means, self.squares, [], counts,
                lr=rate, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8,
                amsgrad=False, maximize=False,
            )  # fmt: skip
            return
        for weight, gradient, square in zip(self.weights, gradients, self.squares, strict=True):
            square.lerp_(gradient.square(), 0.01)
            weight.addcdiv_(gradient * rate, square.sqrt().add_(1e-8), value=-1)


def clip_by_weight_set(gradients: list[Tensor], limit: float) -> list[Tensor]:
    """Clip `[ensemble, weight set, ...]` gradients so that no set's size affects another."""
    by_set = [gradient.reshape(*gradient.shape[:2], -1) for gradient in gradients]
    norms = torch.stack([part.square().sum((0, 2)) for part in by_set]).sum(0).sqrt()
    factors = (limit / (norms + 1e-6)).clamp(max=1)[:, None]
    return [(part * factors).view_as(whole) for part, whole in zip(by_set, gradients, strict=True)]
