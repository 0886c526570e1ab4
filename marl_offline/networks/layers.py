"""Layers whose weights are stacked as `[ensemble, weight set, ...]`.

They work on packed values `[ensemble, lane, row, feature]`. One lane holds all agents' rows when
they share weights; otherwise each agent has a lane. One batched product serves every lane.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.networks.specs import NetworkSpec


class Stacked(nn.Module):
    """Base of the modules that own per-agent weights."""

    set_of_lane: Tensor

    def __init__(self, weight_sets: list[int], ensemble: int = 1) -> None:
        super().__init__()
        self.stack = (ensemble, len(set(weight_sets)))
        self.lanes = 1 if self.stack[1] == 1 else len(weight_sets)
        self.register_buffer("set_of_lane", torch.tensor(weight_sets), persistent=False)

    def uniform(self, bound: float, *shape: int) -> nn.Parameter:
        return nn.Parameter(torch.empty(*self.stack, *shape).uniform_(-bound, bound))

    def constant(self, value: float, *shape: int) -> nn.Parameter:
        return nn.Parameter(torch.full((*self.stack, *shape), float(value)))

    def keep_only(self, weight_set: int) -> None:
        """From now on serve one agent, whose weights the caller has cut down to that set."""
        self.stack, self.lanes = (self.stack[0], 1), 1

    def by_lane(self, weights: Tensor) -> Tensor:
        weights = weights if len(weights) == self.stack[0] else weights[: self.stack[0]]
        return weights if self.lanes == self.stack[1] else weights.index_select(1, self.set_of_lane)

    def pack(self, values: Tensor) -> Tensor:
        """`[ensemble, ..., agent, feature]` to `[ensemble, lane, row, feature]`."""
        if self.lanes > 1:
            values = rearrange(values, "member ... agent feature -> member agent ... feature")
        return values.reshape(len(values), self.lanes, -1, values.shape[-1])

    def unpack(self, packed: Tensor, axes: tuple[int, ...]) -> Tensor:
        """The inverse of `pack`, where `axes` are the sizes of `[..., agent]`."""
        if self.lanes == 1:
            return packed.reshape(len(packed), *axes, -1)
        by_agent = packed.reshape(len(packed), self.lanes, *axes[:-1], -1)
        return rearrange(by_agent, "member agent ... feature -> member ... agent feature")


@contextmanager
def first_member(network: nn.Module) -> Iterator[None]:
    """Inside, an ensemble computes only its first member."""
    stacks = {layer: layer.stack for layer in network.modules() if isinstance(layer, Stacked)}
    try:
        for layer, stack in stacks.items():
            layer.stack = (1, stack[1])
        yield
    finally:
        for layer, stack in stacks.items():
            layer.stack = stack


class PerAgent(Stacked):
    """A learned vector for each weight set, such as a policy's log deviation."""

    def __init__(self, weight_sets: list[int], width: int, value: float) -> None:
        super().__init__(weight_sets)
        self.value = self.constant(value, width)

    def forward(self) -> Tensor:
        return self.by_lane(self.value)[0]


class Linear(Stacked):
    def __init__(self, weight_sets: list[int], ensemble: int, inputs: int, outputs: int) -> None:
        super().__init__(weight_sets, ensemble)
        self.weight = self.uniform(1 / math.sqrt(inputs), inputs, outputs)
        self.bias = self.uniform(1 / math.sqrt(inputs), 1, outputs)

    def forward(self, packed: Tensor) -> Tensor:
        members = (self.stack[0], self.lanes)
        weight, bias = (self.by_lane(part).flatten(0, 1) for part in (self.weight, self.bias))
        inputs = packed.expand(*members, -1, -1).flatten(0, 1)
        return torch.baddbmm(bias, inputs, weight).unflatten(0, members)


class LayerNorm(nn.Module):
    """Has no gain or bias of its own, which would have to be kept apart for each agent."""

    def forward(self, packed: Tensor) -> Tensor:
        return F.layer_norm(packed, packed.shape[-1:])


class Lengths(nn.Module):
    """The lengths of 2-D vectors, whose coordinates are the two halves of the features."""

    def forward(self, packed: Tensor) -> Tensor:
        x, y = packed.chunk(2, -1)
        return (x * x + y * y + 1e-3).sqrt()  # the constant keeps the slope finite at 0


def hidden_layers(
    weight_sets: list[int], ensemble: int, widths: list[int], shape: NetworkSpec
) -> list[nn.Module]:
    """Activated layers that lead from `widths[0]` features through the other widths."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers.append(Linear(weight_sets, ensemble, inputs, outputs))
        if shape.layer_norm:
            layers.append(LayerNorm())
        layers.append(activation(shape))
    return layers


def activation(shape: NetworkSpec) -> nn.Module:
    return nn.ReLU() if shape.activation == "relu" else nn.SiLU()


class MLP(Stacked):
    """Maps `[1 or ensemble, ..., agent, inputs]` to `[ensemble, ..., agent, outputs]`."""

    def __init__(
        self, weight_sets: list[int], ensemble: int, widths: list[int], shape: NetworkSpec
    ) -> None:
        super().__init__(weight_sets, ensemble)
        first: list[nn.Module] = []
        if shape.length_layer and len(widths) > 3:
            first = [Linear(weight_sets, ensemble, widths[0], 2 * widths[1]), Lengths()]
            widths = widths[1:]
        self.layers = nn.Sequential(
            *first,
            *hidden_layers(weight_sets, ensemble, widths[:-1], shape),
            Linear(weight_sets, ensemble, *widths[-2:]),
        )

    def forward(self, values: Tensor) -> Tensor:
        return self.unpack(self.layers(self.pack(values)), values.shape[1:-1])


def join(parts: list[Tensor]) -> Tensor:
    """Concatenate features, broadcasting the axes before them."""
    parts = [part for part in parts if part.shape[-1]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    rank = max(part.ndim for part in parts)
    shapes = [(1,) * (rank - part.ndim) + part.shape[:-1] for part in parts]
    axes = [next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True)]
    return torch.cat([part.expand(*axes, -1) for part in parts], -1)
