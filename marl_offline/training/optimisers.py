"""Optimisers whose state and learning rate are tensors, so that a step can be replayed."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_offline.algorithms.config import AlgorithmConfig

MUON_LEAST_WIDTH = 16
MUON_MOMENTUM = 0.95
MUON_STEP = 0.4  # roughly the root mean square of a step, over the learning rate
# Three of the odd quintics in "The Polar Express" (Amsel et al., 2025). More are slower.
QUINTICS = ((8.287, -23.596, 17.3), (4.107, -2.948, 0.545), (3.318, -2.488, 0.51))


class Optimiser:
    """Adam or RMSprop with PyTorch's decay rates, or Muon, for one network."""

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
        name, epsilon, by_adam = self.config.optimiser, self.config.optimiser_epsilon, []
        for parts in zip(self.weights, gradients, self.means, self.squares, strict=True):
            weight, gradient, mean, square = parts
            width = min(weight.shape[2:]) if weight.ndim == 4 else 0  # 0 unless a stack of matrices
            if self.config.weight_decay and width and weight.shape[2] > 1:
                weight.mul_(1 - rate * self.config.weight_decay)
            if name == "rmsprop":
                square.lerp_(gradient.square(), 0.01)
                weight.addcdiv_(gradient * rate, square.sqrt().add_(epsilon), value=-1)
            elif name == "muon" and width >= MUON_LEAST_WIDTH:
                mean.lerp_(gradient, 1 - MUON_MOMENTUM)
                direction = orthogonalised(gradient.lerp(mean, MUON_MOMENTUM))
                weight.addcmul_(direction, rate, value=-MUON_STEP * max(weight.shape[2:]) ** 0.5)
            else:
                by_adam.append(parts)
        if by_adam:
            weights, gradients, means, squares = map(list, zip(*by_adam, strict=True))
            torch._fused_adam_(
                weights, gradients, means, squares, [], [self.count] * len(weights),
                lr=rate, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=epsilon,
                amsgrad=False, maximize=False,
            )  # fmt: skip


def orthogonalised(stack: Tensor) -> Tensor:
    """Each matrix of a stack, with all but its tiny singular values within a factor of 3 of 1."""
    matrices = stack.flatten(0, 1)
    tall = matrices.shape[1] > matrices.shape[2]
    matrices = matrices.mT.contiguous() if tall else matrices
    sizes = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    matrices = matrices / (1.01 * sizes + 1e-12)
    for first, third, fifth in QUINTICS:
        gram = matrices.bmm(matrices.mT)
        factor = gram.bmm(gram).mul_(fifth).add_(gram, alpha=third)
        matrices = factor.bmm(matrices).add_(matrices, alpha=first)
    return (matrices.mT if tall else matrices).reshape(stack.shape)


def clip_by_weight_set(gradients: list[Tensor], limit: float) -> list[Tensor]:
    """Clip `[ensemble, weight set, ...]` gradients so that no set's size affects another."""
    by_set = [gradient.reshape(*gradient.shape[:2], -1) for gradient in gradients]
    norms = torch.stack([part.square().sum((0, 2)) for part in by_set]).sum(0).sqrt()
    factors = (limit / (norms + 1e-6)).clamp(max=1)[:, None]
    return [(part * factors).view_as(whole) for part, whole in zip(by_set, gradients, strict=True)]
