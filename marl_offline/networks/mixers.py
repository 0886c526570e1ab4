"""Mixers join per-agent values into the team's. Absent agents add nothing.

A mixer maps steps to a `Mixing`, which can then mix any number of `[..., B, T, agent]` values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.layers import MLP
from marl_offline.networks.specs import NetworkSpec, TeamSpec

MixerName = Literal["linear", "abs_linear", "vdn", "qmix", "none"]


@dataclass(frozen=True)
class Mixing:
    mix: Callable[[Tensor], Tensor]
    credit: Tensor  # [B, T, agent]: each agent's weight w_i ≥ 0 in the team's value
    shift: Callable[[Tensor, Tensor], Tensor] | None = None  # `one_by_one`, if `mix` is not linear

    def __call__(self, values: Tensor) -> Tensor:
        return self.mix(values)

    def one_by_one(self, values: Tensor, changes: Tensor) -> Tensor:
        """`[..., agent]`: the team's value if that agent's value alone moved by its change."""
        if self.shift is None:
            return self.mix(values) + self.credit * changes
        return self.shift(values, changes)


class StateFunction(MLP):
    """A function of the global state, with weights that belong to the whole team."""

    def __init__(self, layout: TeamSpec, *widths: int) -> None:
        super().__init__([0], 1, [layout.state_width, *widths], NetworkSpec(widths[:-1]))

    def forward(self, state: Tensor) -> Tensor:
        return super().forward(state[None])[0]

    @torch.no_grad()
    def start_at(self, constant: Tensor | float) -> None:
        """Give the same outputs in every state, until trained."""
        weight, bias = self.layers[-1].parameters()
        weight.zero_()
        bias[:] = constant


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-10)


def _weighted_sum(weights: Tensor, bias: Tensor | float) -> Mixing:
    return Mixing(lambda values: (weights * values).sum(-1, keepdim=True) + bias, weights)


def _path_shares(first: Tensor, second: Tensor, present: Tensor) -> Tensor:
    """Each agent's share of the product of `[..., agent, width]` and `[..., width]` weights."""
    return _shares((first * second[..., None, :]).sum(-1) * present)


class NoMixer(nn.Module):
    """Each agent keeps its own value."""

    def forward(self, steps: Steps) -> Mixing:
        return Mixing(lambda values: values, torch.ones_like(steps.present))


class VDN(nn.Module):
    """`Q_tot = Σ Q_i`."""

    def forward(self, steps: Steps) -> Mixing:
        return Mixing(lambda values: (values * steps.present).sum(-1, keepdim=True), steps.present)


class LinearMixer(nn.Module):
    """`Q_tot = Σ w_i(s) Q_i + b(s)`, with weights that are non-negative and sum to 1."""

    def __init__(self, layout: TeamSpec, hidden: int, bias: bool) -> None:
        super().__init__()
        self.bias = bias
        self.network = StateFunction(layout, hidden, layout.agents + 1)

    def forward(self, steps: Steps) -> Mixing:
        outputs = self.network(steps.state)
        weights = _shares(outputs[..., :-1].sigmoid() * steps.present)
        return _weighted_sum(weights, outputs[..., -1:] if self.bias else 0)


class AbsLinearMixer(nn.Module):
    """The linear mixer of ICQ's authors: w is `|W1(s)| |W2(s)|`, normalised to sum to 1."""

    def __init__(self, layout: TeamSpec, width: int, bias: bool) -> None:
        super().__init__()
        self.first = StateFunction(layout, layout.agents * width)
        self.second = StateFunction(layout, width)
        self.bias = StateFunction(layout, width, 1) if bias else None

    def forward(self, steps: Steps) -> Mixing:
        state = steps.state.contiguous()
        first = self.first(state).abs().unflatten(-1, (steps.present.shape[-1], -1))
        weights = _path_shares(first, self.second(state).abs(), steps.present)
        return _weighted_sum(weights, 0 if self.bias is None else self.bias(state))


class QMIX(nn.Module):
    """`Q_tot = |W2(s)| · elu(|W1(s)| q + b1(s)) + v(s)`. Credit is `|W1| |W2|`, normalised.

    It starts as `Σ Q_i`. A random function of the state would be noise to agents' own values.
    """

    def __init__(self, layout: TeamSpec, hidden: int, width: int) -> None:
        super().__init__()
        self.first = StateFunction(layout, hidden, layout.agents * width)
        self.first_bias = StateFunction(layout, width)
        self.second = StateFunction(layout, hidden, width)
        self.second_bias = StateFunction(layout, width, 1)
        weight, offsets = width**-0.5, torch.linspace(1, 3, width)  # where the elu is linear
        self.first.start_at(weight)
        self.first_bias.start_at(offsets)
        self.second.start_at(weight)
        self.second_bias.start_at(-weight * offsets.sum())

    def forward(self, steps: Steps) -> Mixing:
        state = steps.state.contiguous()
        first = self.first(state).abs().unflatten(-1, (steps.present.shape[-1], -1))
        second = self.second(state).abs()
        first_bias, second_bias = self.first_bias(state), self.second_bias(state)

        def parts(values: Tensor) -> Tensor:
            return (values * steps.present)[..., None] * first

        def mix(values: Tensor) -> Tensor:
            hidden = F.elu(parts(values).sum(-2) + first_bias)
            return (hidden * second).sum(-1, keepdim=True) + second_bias

        def shift(values: Tensor, changes: Tensor) -> Tensor:
            hidden = F.elu((parts(values).sum(-2) + first_bias)[..., None, :] + parts(changes))
            return (hidden * second[..., None, :]).sum(-1) + second_bias

        return Mixing(mix, _path_shares(first, second, steps.present), shift)


def make_mixer(name: MixerName, layout: TeamSpec, hidden: int, width: int, bias: bool) -> nn.Module:
    if name == "linear":
        return LinearMixer(layout, hidden, bias)
    if name == "abs_linear":
        return AbsLinearMixer(layout, width, bias)
    if name == "qmix":
        return QMIX(layout, hidden, width)
    return VDN() if name == "vdn" else NoMixer()
