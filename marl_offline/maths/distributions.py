"""Action distributions with one interface, so that a loss is written once for every action type.

`draws(n)` lists actions along a new first axis with their shares: all actions if they can be
listed, and otherwise `n` samples. An expectation is then `draws.mean(f(draws.actions))`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F

from marl_offline.maths.masked import exclude

INSIDE = 1 - 1e-6  # keeps atanh finite for an action on a bound


@dataclass(frozen=True)
class Draws:
    actions: Tensor
    log_probs: Tensor
    log_shares: Tensor

    @classmethod
    def single(cls, action: Tensor) -> Draws:
        """One continuous action, with no density."""
        zeros = torch.zeros_like(action[None, ..., 0])
        return cls(action[None], zeros, zeros)

    def mean(self, values: Tensor) -> Tensor:
        """The expectation of `[..., draw, batch, time, agent]` values."""
        return (self.log_shares.exp() * values).sum(-4)


class Distribution(ABC):
    @property
    @abstractmethod
    def mode(self) -> Tensor:
        """The likeliest action."""

    @abstractmethod
    def log_prob(self, actions: Tensor) -> Tensor: ...

    @abstractmethod
    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """`count` actions along a new first axis, and their log-probabilities."""

    @abstractmethod
    def tempered(self, noise: Tensor, temperature: Tensor | float) -> Tensor:
        """A sample, from a standard normal value for each slot. Temperature 0 gives the mode."""

    def uniform(self) -> Self:
        """The same chance for each legal choice. Continuous actions stay as they are."""
        return self

    def draws(self, count: int = 1) -> Draws:
        actions, log_probs = self.sample(count)
        return Draws(actions, log_probs, torch.full_like(log_probs, -math.log(count)))


def pick(table: Tensor, actions: Tensor) -> Tensor:
    """Entries of `[..., choice, batch, time, agent]` at actions, which may have a draw axis."""
    index = actions.expand(*table.shape[:-4], *actions.shape[:-3] or (1,), *actions.shape[-3:])
    picked = table.gather(-4, index)
    return picked if actions.ndim == 4 else picked.squeeze(-4)


def choices(legal: Tensor) -> Tensor:
    """Every discrete action, legal or not, along a new first axis."""
    indices = torch.arange(legal.shape[-1], device=legal.device)
    return indices[:, None, None, None].expand(-1, *legal.shape[:-1])


def choice_first(scores: Tensor) -> Tensor:
    return rearrange(scores, "... choice -> choice ...")


def choice_last(scores: Tensor) -> Tensor:
    return rearrange(scores, "choice ... -> ... choice")


def best(scores: Tensor, axis: int = 0) -> Tensor:
    """The first index of the greatest score."""
    return scores.max(axis).indices  # several times faster than argmax on a CPU


def _gumbel(count: int, like: Tensor) -> Tensor:
    return -(-torch.rand(count, *like.shape, device=like.device).clamp(min=1e-20).log()).log()


def as_gumbel(noise: Tensor) -> Tensor:
    """Standard normal values as Gumbel ones of the same quantiles."""
    below = 0.5 + 0.5 * torch.erf(noise / math.sqrt(2))
    return -(-below.clamp(1e-7, 1 - 1e-7).log()).log()


class Categorical(Distribution):
    """Tables have the choice axis first, where a softmax over few choices is fastest."""

    def __init__(self, logits: Tensor, legal: Tensor) -> None:
        self.outputs, self.legal = logits, legal
        self.logits = choice_first(exclude(logits, legal))
        self.log_probs = self.logits.log_softmax(0)

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(0)

    @property
    def mode(self) -> Tensor:
        return best(self.logits)

    def log_prob(self, actions: Tensor) -> Tensor:
        return pick(self.log_probs, actions).clamp(min=-1e4)  # filler actions may be illegal

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        actions = best(self.logits + _gumbel(count, self.logits), 1)
        return actions, self.log_prob(actions)

    def tempered(self, noise: Tensor, temperature: Tensor | float) -> Tensor:
        return best(self.logits + choice_first(temperature * as_gumbel(noise)))

    def uniform(self) -> Self:
        return type(self)(torch.zeros_like(self.outputs), self.legal)

    def draws(self, count: int = 1) -> Draws:
        return Draws(choices(self.legal), self.log_probs.clamp(min=-1e4), self.log_probs)


def certain(actions: Tensor, legal: Tensor) -> Categorical:
    """The discrete policy that always takes `actions`."""
    chosen = choice_last(choices(legal) == actions)
    return Categorical(torch.zeros_like(chosen, dtype=torch.float32), chosen)


class Factored(Distribution):
    """Independent choices for the parts of a MultiDiscrete action, which is one-hot by part."""

    def __init__(self, logits: Tensor, legal: Tensor, parts: int) -> None:
        self.legal = legal
        self.logits = exclude(logits, legal).unflatten(-1, (parts, -1))

    def _one_hot(self, scores: Tensor) -> Tensor:
        indices = torch.arange(scores.shape[-1], device=scores.device)
        return ((scores.argmax(-1, keepdim=True) == indices).flatten(-2) & self.legal).float()

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.logits)

    def log_prob(self, actions: Tensor) -> Tensor:
        return (self.logits.log_softmax(-1).flatten(-2).clamp(min=-1e4) * actions).sum(-1)

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        actions = self._one_hot(self.logits + _gumbel(count, self.logits))
        return actions, self.log_prob(actions)

    def tempered(self, noise: Tensor, temperature: Tensor | float) -> Tensor:
        return self._one_hot(self.logits + (temperature * as_gumbel(noise)).view_as(self.logits))

    def uniform(self) -> Self:
        return type(self)(
            torch.zeros_like(self.logits).flatten(-2), self.legal, self.logits.shape[-2]
        )


class Gaussian(Distribution):
    """A diagonal Gaussian, optionally squashed by tanh. Samples are reparameterised."""

    def __init__(self, mean: Tensor, log_std: Tensor, dimensions: Tensor, squashed: bool) -> None:
        self.mean, self.log_std, self.squashed = mean, log_std, squashed
        self.dimensions = dimensions.float()

    def bounded(self, raw: Tensor) -> Tensor:
        return (raw.tanh() if self.squashed else raw.clamp(-1, 1)) * self.dimensions

    @property
    def mode(self) -> Tensor:
        return self.bounded(self.mean)

    def raw_sample(self, count: int) -> Tensor:
        """Samples before they are squashed or clipped."""
        noise = torch.randn(count, *self.mean.shape, device=self.mean.device)
        return self.mean + self.log_std.exp() * noise

    def raw_log_prob(self, raw: Tensor) -> Tensor:
        deviations = (raw - self.mean) * (-self.log_std).exp()
        density = -0.5 * deviations.square() - (self.log_std + 0.5 * math.log(2 * math.pi))
        if self.squashed:
            density = density - 2 * (math.log(2) - raw - F.softplus(-2 * raw))
        return (density * self.dimensions).sum(-1)

    def log_prob(self, actions: Tensor) -> Tensor:
        raw = actions.clamp(-INSIDE, INSIDE).atanh() if self.squashed else actions
        return self.raw_log_prob(raw)

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        raw = self.raw_sample(count)
        return self.bounded(raw), self.raw_log_prob(raw)

    def tempered(self, noise: Tensor, temperature: Tensor | float) -> Tensor:
        return self.bounded(self.mean + temperature * self.log_std.exp() * noise)
