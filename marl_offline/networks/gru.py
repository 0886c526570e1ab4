"""A GRU with stacked weights. It computes what `torch.nn.GRU` does, in far fewer operations.

The backward pass is written out: whatever does not depend on the gradient of the next step,
weight gradients included, is done once for the whole window.
"""

import math
from typing import Any

import torch
from torch import Tensor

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

        def by_time(values: Tensor) -> Tensor:
            return values.expand(*members, -1, -1).flatten(0, 1).unflatten(1, (length, -1))

        states = _Unroll.apply(
            by_time(self.inputs(packed)),
            by_time(continues),
            by_time((1 - present) * SATURATED),
            memory.flatten(0, 1),
            self.by_lane(self.weight).flatten(0, 1),
            self.by_lane(self.bias).flatten(0, 1),
        )
        return states.flatten(1, 2).unflatten(0, members)


class _Unroll(torch.autograd.Function):
    """Tensors are `[member, time, row, feature]`. Gates are reset, update and candidate."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        keep: Tensor,
        hold: Tensor,
        state: Tensor,
        weight: Tensor,
        bias: Tensor,
    ) -> Tensor:
        width = state.shape[-1]
        states = inputs.new_empty(*inputs.shape[:-1], width)
        earlier = torch.empty_like(states)
        ctx.steps = []
        for t in range(inputs.shape[1]):
            state = torch.mul(state, keep[:, t], out=earlier[:, t])
            recurrent = torch.baddbmm(bias, state, weight)
            gates = inputs[:, t, :, : 2 * width] + recurrent[..., : 2 * width]
            gates[..., width:] += hold[:, t]
            reset, update = gates.sigmoid_().split(width, -1)
            recalled = reset * recurrent[..., 2 * width :]
            candidate = (recalled + inputs[:, t, :, 2 * width :]).tanh()
            state = torch.lerp(candidate, state, update, out=states[:, t])
            ctx.steps.append((reset, update, recalled, candidate))
        ctx.save_for_backward(earlier, keep, weight)
        return states

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        earlier, keep, weight = ctx.saved_tensors
        width, aten = earlier.shape[-1], torch.ops.aten
        grads = earlier.new_empty(*earlier.shape[:-1], 3 * width)
        grad_candidates = torch.empty_like(earlier)
        transposed = weight.mT.contiguous()
        grad = grad_states[:, -1]
        for t, (reset, update, recalled, candidate) in reversed(list(enumerate(ctx.steps))):
            to_reset, to_update, to_recalled = grads[:, t].split(width, -1)
            carried = grad * update
            fresh = grad - carried
            to_candidate = aten.tanh_backward.grad_input(
                fresh, candidate, grad_input=grad_candidates[:, t]
            )
            torch.mul(to_candidate, reset, out=to_recalled)
            torch.mul(to_candidate - to_recalled, recalled, out=to_reset)
            torch.mul((earlier[:, t] - candidate).mul_(update), fresh, out=to_update)
            if t:
                carried.baddbmm_(grads[:, t], transposed)
                grad = torch.addcmul(grad_states[:, t - 1], carried, keep[:, t])
        flat = grads.flatten(1, 2)
        grad_weight, grad_bias = earlier.flatten(1, 2).mT @ flat, flat.sum(1, keepdim=True)
        grads[..., 2 * width :] = grad_candidates  # the inputs bypass the reset gate
        return grads, None, None, None, grad_weight, grad_bias
