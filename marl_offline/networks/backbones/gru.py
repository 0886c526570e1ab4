"""A GRU with stacked weights. It computes what `torch.nn.GRU` does, in far fewer operations.

The backward pass is written out, so that weight gradients take one product for the whole window.
"""

import math
from typing import Any

import torch
from torch import Tensor

from marl_offline.errors import TrainingError
from marl_offline.networks.layers import Linear, Stacked

SATURATED = 1e4  # a sigmoid of this is exactly 1


class GRU(Stacked):
    def __init__(self, weight_sets: list[int], ensemble: int, width: int) -> None:
        super().__init__(weight_sets, ensemble)
        self.width = width
        self.inputs = Linear(weight_sets, ensemble, width, 3 * width)
        self.weight = self.uniform(1 / math.sqrt(width), width, 3 * width)
        self.bias = self.uniform(1 / math.sqrt(width), 1, 3 * width)

    def forward(
        self, packed: Tensor, continues: Tensor, present: Tensor, memory: Tensor, length: int
    ) -> Tensor:
        """Unroll packed, time-major rows from `memory`, and return every step's state.

        The state clears where `continues` is 0, and stays as it is where `present` is 0.
        """
        members = (self.stack[0], self.lanes)
        inputs, keep, hold = (
            values.expand(*members, -1, -1).flatten(0, 1).unflatten(1, (length, -1)).contiguous()
            for values in (self.inputs(packed), continues, (1 - present) * SATURATED)
        )
        weight, bias = (self.by_lane(part).flatten(0, 1) for part in (self.weight, self.bias))
        state = memory.flatten(0, 1) * keep[:, 0]
        if length == 1 and not inputs.requires_grad:  # acting, in standard operators only
            states = _cell(inputs[:, 0], torch.baddbmm(bias, state, weight), hold[:, 0], state)[0]
        else:
            states = _Unroll.apply(inputs, keep, hold, state, weight, bias).flatten(1, 2)
        return states.unflatten(0, members)


def _cell(inputs: Tensor, recurrent: Tensor, hold: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    """The next state, then the four values that the backward pass needs."""
    to_reset, to_update, fresh = inputs.chunk(3, -1)
    by_reset, by_update, kept = recurrent.chunk(3, -1)
    reset, update = (to_reset + by_reset).sigmoid(), (to_update + by_update + hold).sigmoid()
    recalled = reset * kept
    candidate = (fresh + recalled).tanh()
    return torch.lerp(candidate, state, update), reset, update, recalled, candidate


class _Unroll(torch.autograd.Function):
    """Tensors are `[member, time, row, feature]`. `earlier` holds the state that enters a step."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, keep: Tensor, hold: Tensor,
        state: Tensor, weight: Tensor, bias: Tensor,
    ) -> Tensor:  # fmt: skip
        earlier, states = (inputs.new_empty(*keep.shape[:-1], state.shape[-1]) for _ in range(2))
        saved: list[Tensor] = []
        earlier[:, 0] = state
        for t in range(length := inputs.shape[1]):
            recurrent = torch.baddbmm(bias, earlier[:, t], weight)
            state, *gates = _cell(inputs[:, t], recurrent, hold[:, t], earlier[:, t])
            states[:, t] = state
            saved += gates
            if t + 1 < length:
                earlier[:, t + 1] = state * keep[:, t + 1]
        ctx.save_for_backward(keep, earlier, weight, *saved)
        return states

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # the saved gates have no graph, so the answer would be wrong
            raise TrainingError(
                "The built-in GRU has no second derivative, which create_graph=True asks for. "
                "Use recurrent=false, or a network of your own with torch.nn.GRUCell."
            )
        keep, earlier, weight, *saved = ctx.saved_tensors
        shape = (*keep.shape[:-1], 3, earlier.shape[-1])
        to_inputs, to_products = earlier.new_empty(shape), earlier.new_empty(shape)
        transposed, grad = weight.mT.contiguous(), grad_states[:, -1]
        for t in reversed(range(keep.shape[1])):
            reset, update, recalled, candidate = saved[4 * t : 4 * t + 4]
            fresh = grad * (1 - update)
            to_candidate = fresh * (1 - candidate * candidate)
            to_reset = to_candidate * recalled * (1 - reset)
            to_update = fresh * update * (earlier[:, t] - candidate)
            for whole, last in ((to_inputs, to_candidate), (to_products, to_candidate * reset)):
                for gate, part in enumerate((to_reset, to_update, last)):
                    whole[:, t, :, gate] = part
            if t:
                carried = torch.baddbmm(grad * update, to_products[:, t].flatten(-2), transposed)
                grad = grad_states[:, t - 1] + carried * keep[:, t]
        flat = to_products.flatten(-2).flatten(1, 2)
        grad_weight = torch.bmm(earlier.flatten(1, 2).mT, flat)
        return to_inputs.flatten(-2), None, None, None, grad_weight, flat.sum(1, keepdim=True)
