"""Mixers join per-agent values into the team's. Absent agents add nothing.

A mixer maps steps to a `Mixing`, which can then mix any number of `[..., B, T, agent]` values.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.copies import construct, require_shape, trial
from marl_offline.networks.layers import MLP, join
from marl_offline.networks.specs import NetworkSpec, TeamSpec
from marl_offline.plugins import Registry

BUILT_IN = ("linear", "pooled", "abs_linear", "vdn", "qmix", "nonmonotonic", "none")
MIXERS = Registry("mixer", nn.Module)  # a user's own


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


class PooledMixer(nn.Module):
    """A linear mixer for a set of agents. Weights and bias come from a mean of their features."""

    def __init__(self, layout: TeamSpec, hidden: int, bias: bool) -> None:
        super().__init__()
        spec = NetworkSpec((hidden,))
        self.embed = MLP([0], 1, [layout.observation_width, hidden], spec)
        self.score = MLP([0], 1, [2 * hidden, 1], spec)
        self.bias = MLP([0], 1, [hidden + 1, hidden, 1], spec) if bias else None

    def forward(self, steps: Steps) -> Mixing:
        own, shares = self.embed(steps.observations[None]).relu(), _shares(steps.present)
        team = (own * shares[..., None]).sum(-2)
        scores = self.score(join([own, own * team[..., None, :]]))[0, ..., 0]
        weights = _shares(scores.sigmoid() * steps.present)
        if self.bias is None:
            return _weighted_sum(weights, 0)
        size = steps.present.mean(-1, keepdim=True)
        return _weighted_sum(weights, self.bias(join([team, size]))[0])


class OwnMixer(nn.Module):
    """A user's `Mixer(agents, state_width)`, from `[row, agent]` values and states to `[row, 1]`.

    An agent's credit is what a value of 1 adds where all are 0.
    """

    def __init__(self, kind: type[nn.Module], layout: TeamSpec) -> None:
        super().__init__()
        self.module = module = construct(kind, layout.agents, layout.state_width)
        blank = torch.zeros(2, layout.agents), torch.zeros(2, layout.state_width)
        require_shape(module, "result", trial(module, lambda: module(*blank)), (2, 1))

    def forward(self, steps: Steps) -> Mixing:
        def mix(values: Tensor) -> Tensor:
            values = values * steps.present
            state = steps.state.expand(*values.shape[:-1], -1)
            team = self.module(values.flatten(0, -2), state.flatten(0, -2))
            return team.unflatten(0, values.shape[:-1])

        def shift(values: Tensor, changes: Tensor) -> Tensor:
            each = torch.eye(values.shape[-1], device=values.device)
            moved = values + changes * each.view(-1, *[1] * (changes.ndim - 1), len(each))
            return rearrange(mix(moved), "agent ... 1 -> ... agent")

        with torch.no_grad():
            nothing = torch.zeros_like(steps.present)
            credit = (shift(nothing, steps.present) - mix(nothing)).clamp(min=0)
        return Mixing(mix, credit, shift)


class QMIX(nn.Module):
    """`Q_tot = |W2(s)| · elu(|W1(s)| q + b1(s)) + v(s)`. Credit is `|W1| |W2|`, normalised.

    It starts as `Σ Q_i`. A random function of the state would be noise to agents' own values.
    Unless it is `monotonic`, the weights keep their signs.
    """

    def __init__(self, layout: TeamSpec, hidden: int, width: int, monotonic: bool = True) -> None:
        super().__init__()
        self.monotonic = monotonic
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
        first = self.first(state).unflatten(-1, (steps.present.shape[-1], -1))
        second = self.second(state)
        sizes = first.abs(), second.abs()
        first, second = sizes if self.monotonic else (first, second)
        first_bias, second_bias = self.first_bias(state), self.second_bias(state)

        def parts(values: Tensor) -> Tensor:
            return (values * steps.present)[..., None] * first

        def mix(values: Tensor) -> Tensor:
            hidden = F.elu(parts(values).sum(-2) + first_bias)
            return (hidden * second).sum(-1, keepdim=True) + second_bias

        def shift(values: Tensor, changes: Tensor) -> Tensor:
            hidden = F.elu((parts(values).sum(-2) + first_bias)[..., None, :] + parts(changes))
            return (hidden * second[..., None, :]).sum(-1) + second_bias

        return Mixing(mix, _path_shares(*sizes, steps.present), shift)


def make_mixer(name: str, layout: TeamSpec, hidden: int, width: int, bias: bool) -> nn.Module:
    if name not in BUILT_IN:
        return OwnMixer(MIXERS.find(name), layout)
    if name == "pooled":
        return PooledMixer(layout, hidden, bias)
    if name == "linear":
        return LinearMixer(layout, hidden, bias)
    if name == "abs_linear":
        return AbsLinearMixer(layout, width, bias)
    if name in ("qmix", "nonmonotonic"):
        return QMIX(layout, hidden, width, monotonic=name == "qmix")
    return VDN() if name == "vdn" else NoMixer()
