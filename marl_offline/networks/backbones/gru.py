"""A GRU with stacked weights. It computes what `torch.nn.GRU` does, in far fewer operations.

The backward pass is written out, so that weight gradients take one product for the whole window.
A step's element-wise work is one operator each way, which an engine may swap for a fused kernel.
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


def _step(
    t: int, inputs: Tensor, product: Tensor, bias: Tensor, keep: Tensor, hold: Tensor,
    earlier: Tensor, states: Tensor, saved: Tensor,
) -> None:  # fmt: skip
    states[:, t], *gates = _cell(inputs[:, t], product + bias, hold[:, t], earlier[:, t])
    saved[:, t] = torch.cat(gates, -1)
    if t + 1 < states.shape[1]:
        earlier[:, t + 1] = states[:, t] * keep[:, t + 1]


def _step_back(
    t: int, grad_states: Tensor, keep: Tensor, earlier: Tensor, saved: Tensor,
    carried: Tensor, grad_products: Tensor, grad_inputs: Tensor,
) -> None:  # fmt: skip
    reset, update, recalled, candidate = saved[:, t].chunk(4, -1)
    grad = grad_states[:, t]
    if t + 1 < saved.shape[1]:
        grad = grad + carried * keep[:, t + 1]
    fresh = grad * (1 - update)
    to_candidate = fresh * (1 - candidate.square())
    gates = (to_candidate * recalled * (1 - reset), fresh * update * (earlier[:, t] - candidate))
    grad_products[:, t] = torch.cat([*gates, to_candidate * reset], -1)
    grad_inputs[:, t] = torch.cat([*gates, to_candidate], -1)
    carried.copy_(grad * update)


_operators = torch.library.Library("marl_offline", "DEF")
_operators.define(
    "gru_step(int t, Tensor inputs, Tensor product, Tensor bias, Tensor keep, Tensor hold, "
    "Tensor(a!) earlier, Tensor(b!) states, Tensor(c!) saved) -> ()"
)
_operators.define(
    "gru_step_back(int t, Tensor grad_states, Tensor keep, Tensor earlier, Tensor saved, "
    "Tensor(a!) carried, Tensor(b!) grad_products, Tensor(c!) grad_inputs) -> ()"
)
_operators.impl("gru_step", _step, "CompositeExplicitAutograd")
_operators.impl("gru_step_back", _step_back, "CompositeExplicitAutograd")


class _Unroll(torch.autograd.Function):
    """Tensors are `[member, time, row, feature]`. `earlier` holds the state that enters a step."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, keep: Tensor, hold: Tensor,
        state: Tensor, weight: Tensor, bias: Tensor,
    ) -> Tensor:  # fmt: skip
        width = state.shape[-1]
        earlier, states, saved = (inputs.new_empty(*keep.shape[:-1], n * width) for n in (1, 1, 4))
        earlier[:, 0] = state
        for t in range(inputs.shape[1]):
            product = torch.bmm(earlier[:, t], weight)
            torch.ops.marl_offline.gru_step(
                t, inputs, product, bias, keep, hold, earlier, states, saved
            )
        ctx.save_for_backward(keep, earlier, saved, weight)
        return states

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        keep, earlier, saved, weight = ctx.saved_tensors
        grad_states, transposed = grad_states.contiguous(), weight.mT.contiguous()
        carried = earlier.new_zeros(earlier[:, 0].shape)
        grads = [earlier.new_empty(*keep.shape[:-1], weight.shape[-1]) for _ in range(2)]
        for t in reversed(range(keep.shape[1])):
            torch.ops.marl_offline.gru_step_back(
                t, grad_states, keep, earlier, saved, carried, *grads
            )
            if t:
                carried.baddbmm_(grads[0][:, t], transposed)
        flat = grads[0].flatten(1, 2)
        grad_weight = torch.bmm(earlier.flatten(1, 2).mT, flat)
        return grads[1], None, None, None, grad_weight, flat.sum(1, keepdim=True)
