"""Optimisers whose state and learning rate are tensors, so that a step can be replayed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.algorithms.config import AlgorithmConfig
from marl_offline.networks.copies import Owner, owners

BETAS = (0.9, 0.999)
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
        self.owners = list(map(owners(network).__getitem__, self.weights))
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
            gradients = clip_by_weight_set(gradients, self.owners, self.config.max_gradient_norm)
        self.count += 1
        name, epsilon, by_adam = self.config.optimiser, self.config.optimiser_epsilon, []
        for *parts, owner in zip(
            self.weights, gradients, self.means, self.squares, self.owners, strict=True
        ):
            weight, gradient, mean, square = parts
            shape = _as_matrices(weight, owner)
            if self.config.weight_decay and shape:
                weight.mul_(1 - rate * self.config.weight_decay)
            if name == "rmsprop":
                square.lerp_(gradient.square(), 0.01)
                weight.addcdiv_(gradient * rate, square.sqrt().add_(epsilon), value=-1)
            elif name == "muon" and shape and min(shape[2:]) >= MUON_LEAST_WIDTH:
                mean.lerp_(gradient, 1 - MUON_MOMENTUM)
                direction = orthogonalised(gradient.lerp(mean, MUON_MOMENTUM).reshape(shape))
                size = MUON_STEP * max(shape[2:]) ** 0.5
                weight.addcmul_(direction.reshape(weight.shape), rate, value=-size)
            else:
                by_adam.append(parts)
        if by_adam:
            adam = _fused_adam if hasattr(torch, "_fused_adam_") else _adam
            adam(by_adam, self.count, rate, epsilon)


def _as_matrices(weight: Tensor, owner: Owner) -> tuple[int, ...] | None:
    """The weight's shape as a stack of matrices, unless it is a bias or the like."""
    if owner == "stacked":
        return tuple(weight.shape) if weight.ndim == 4 and weight.shape[2] > 1 else None
    return (1, 1, len(weight), weight[0].numel()) if weight.ndim > 1 else None


def _fused_adam(parts: list[Any], count: Tensor, rate: Tensor, epsilon: float) -> None:
    weights, gradients, means, squares = map(list, zip(*parts, strict=True))
    torch._fused_adam_(
        weights, gradients, means, squares, [], [count] * len(weights),
        lr=rate, beta1=BETAS[0], beta2=BETAS[1], weight_decay=0.0, eps=epsilon,
        amsgrad=False, maximize=False,
    )  # fmt: skip


def _adam(parts: list[Any], count: Tensor, rate: Tensor, epsilon: float) -> None:
    """The same step in public operators."""
    first, second = (1 - beta**count for beta in BETAS)
    for weight, gradient, mean, square in parts:
        mean.lerp_(gradient, 1 - BETAS[0])
        square.lerp_(gradient.square(), 1 - BETAS[1])
        weight.addcdiv_(mean * (rate / first), (square / second).sqrt().add_(epsilon), value=-1)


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


def clip_by_weight_set(gradients: list[Tensor], owned: list[Owner], limit: float) -> list[Tensor]:
    """Clip so that no weight set's size affects another. The team's weights are one more set."""
    pairs = list(zip(gradients, owned, strict=True))
    sets = max(g.shape[1] if o == "stacked" else 1 + (o or 0) for g, o in pairs)
    team = sets if sets > 1 else 0  # its place among the norms

    def place(gradient: Tensor, owner: Owner) -> slice:
        if owner == "stacked" and gradient.shape[1] == sets:
            return slice(0, sets)
        first = owner if isinstance(owner, int) else team
        return slice(first, first + 1)

    places = [place(*pair) for pair in pairs]
    by_set = [
        g.reshape(*g.shape[:2], -1) if o == "stacked" else g.reshape(1, 1, -1) for g, o in pairs
    ]
    count = max(own.stop for own in places)
    squares = [part.square().sum((0, 2)) for part in by_set]
    if any(len(own) < count for own in squares):
        squares = [
            F.pad(own, (at.start, count - at.stop)) for own, at in zip(squares, places, strict=True)
        ]
    factors = (limit / (torch.stack(squares).sum(0).sqrt() + 1e-6)).clamp(max=1)[:, None]
    clipped = zip(by_set, places, gradients, strict=True)
    return [(part * factors[at]).view_as(whole) for part, at, whole in clipped]
