"""Distributions over columns, for an ensemble. Tensors are `[member, row, agent, ...]`.

A head turns a network's outputs into a forecast. Its `noise` is what a forecast leaves open about
the true values, in a form that `sample` can apply to any other forecast.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.maths.masked import exclude

LOG_STD_RANGE = (-4.0, 2.0)
LEAST_SCALE = 1e-3  # of a column's usual change
RIDGE = 1e-5
ROWS_PER_INPUT = 5  # least squares on fewer rows would fit noise
FARTHEST_NOISE = 4.0  # deviations


class Forecast(ABC):
    @abstractmethod
    def surprise(self, values: Tensor) -> Tensor:
        """Each member's loss on each column."""

    @abstractmethod
    def error(self, values: Tensor) -> Tensor:
        """The ensemble's squared error in each column, whatever its confidence."""

    @abstractmethod
    def mean(self) -> Tensor: ...

    @abstractmethod
    def median(self) -> Tensor: ...

    @abstractmethod
    def sample(self, noise: Tensor) -> Tensor: ...

    @abstractmethod
    def noise(self, values: Tensor, known: Tensor) -> Tensor:
        """For `[row, agent, column]` values. Where one is not `known`, the noise is random."""

    @abstractmethod
    def disagreement(self) -> Tensor:
        """`[row, agent]`: the variance between the members, summed over the columns."""


def _variance(members: Tensor) -> Tensor:
    return (members - members.mean(0)).square().mean(0)


@dataclass(frozen=True)
class GaussianForecast(Forecast):
    linear: Tensor
    scale: Tensor  # the unit of the next two
    residual: Tensor
    log_std: Tensor

    def surprise(self, values: Tensor) -> Tensor:
        """Weighted by the deviation (Seitzer et al., 2022), so that hard rows are not given up."""
        missed = ((values - self.linear) / self.scale - self.residual) * (-self.log_std).exp()
        return (0.5 * missed.square() + self.log_std) * self.log_std.detach().exp()

    def error(self, values: Tensor) -> Tensor:
        return ((values - self.mean()) / self.scale).square().clamp(max=FARTHEST_NOISE**2)

    def _std(self) -> Tensor:
        return self.scale * self.log_std.exp().mean(0)

    def mean(self) -> Tensor:
        return self.linear + self.scale * self.residual.mean(0)

    def median(self) -> Tensor:
        return self.mean()

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean() + self._std() * noise

    def noise(self, values: Tensor, known: Tensor) -> Tensor:
        missed = ((values - self.mean()) / self._std()).clamp(-FARTHEST_NOISE, FARTHEST_NOISE)
        noise = torch.where(known, missed, torch.randn_like(missed))
        return noise - noise.mean(0)

    def disagreement(self) -> Tensor:
        return _variance(self.residual).sum(-1)


@dataclass(frozen=True)
class ClassForecast(Forecast):
    classes: Tensor  # [class, column], rising
    logits: Tensor  # [member, row, agent, class, column]

    def _is_class(self, values: Tensor) -> Tensor:
        """One-hot, for the nearest class."""
        bounds = F.pad((self.classes[1:] + self.classes[:-1]) / 2, (0, 0, 1, 1), value=torch.inf)
        bounds[0] = -torch.inf
        bounds[1:-1].masked_fill_(self.classes[1:] == self.classes[:-1], torch.inf)
        return (values[..., None, :] > bounds[:-1]) & (values[..., None, :] <= bounds[1:])

    def _probs(self) -> Tensor:
        return self.logits.softmax(-2).mean(0)

    def surprise(self, values: Tensor) -> Tensor:
        return -torch.where(self._is_class(values), self.logits.log_softmax(-2), 0).sum(-2)

    def error(self, values: Tensor) -> Tensor:
        return (self._probs() - self._is_class(values).float()).square().sum(-2)

    def mean(self) -> Tensor:
        return (self._probs() * self.classes).sum(-2)

    def median(self) -> Tensor:
        return self.sample(torch.full_like(self.classes[:1], 0.5))

    def sample(self, noise: Tensor) -> Tensor:
        """The class at the quantile `noise`."""
        probs, below, chosen = self._probs(), torch.zeros_like(noise), self.classes[0]
        for index in range(1, len(self.classes)):
            below = below + probs[..., index - 1, :]
            chosen = torch.where(noise > below, self.classes[index], chosen)
        return chosen.expand_as(probs[..., 0, :])

    def noise(self, values: Tensor, known: Tensor) -> Tensor:
        """A quantile within the true class. Each column's are then spread evenly, in order."""
        probs = self._probs()
        within = probs.cumsum(-2) - probs * torch.rand_like(values)[..., None, :]
        quantiles = (within * self._is_class(values)).sum(-2).where(known, torch.rand_like(values))
        return (quantiles.argsort(dim=0, stable=True).argsort(0) + 0.5) / len(values)

    def disagreement(self) -> Tensor:
        return _variance(self.logits.softmax(-2)).sum((-2, -1))


class GaussianHead(nn.Module):
    """A Gaussian on what least squares leave unexplained. Those are each agent's own, or shared."""

    weight: Tensor
    bias: Tensor
    scale: Tensor

    def __init__(self, inputs: Tensor, values: Tensor, known: Tensor, shared: bool) -> None:
        """It is fitted to `[row, agent, ...]` tensors."""
        super().__init__()
        self.width = 2 * values.shape[-1]
        inputs, values, known = (
            (part.flatten(0, 1)[None] if shared else part.transpose(0, 1)).double()
            for part in (inputs, values, known)
        )
        counts = known.sum(1, keepdim=True).clamp(min=1)
        usual = (values * known).sum(1, keepdim=True) / counts
        rows = known.amin(-1, keepdim=True)
        size = rows.sum(1, keepdim=True).clamp(min=1)
        centre = (inputs * rows).sum(1, keepdim=True) / size
        centred, eye = (inputs - centre) * rows, torch.eye(inputs.shape[-1], device=inputs.device)
        weight = torch.linalg.solve(
            centred.mT @ centred + RIDGE * size * eye, centred.mT @ (values - usual)
        )
        weight *= size >= ROWS_PER_INPUT * len(eye)
        bias = usual - centre @ weight
        left, whole = (
            ((part.square() * known).sum(1) / counts[:, 0]).sqrt()
            for part in (values - inputs @ weight - bias, values)
        )
        self.register_buffer("weight", weight.float())
        self.register_buffer("bias", bias.float())
        self.register_buffer("scale", left.maximum(LEAST_SCALE * whole).clamp(min=1e-20).float())

    def forward(self, outputs: Tensor, inputs: Tensor) -> Forecast:
        by_agent = inputs.flatten(0, -3).transpose(0, 1)
        lanes = by_agent.reshape(len(self.weight), -1, inputs.shape[-1])
        linear = torch.baddbmm(self.bias, lanes, self.weight).view(*by_agent.shape[:2], -1)
        linear = linear.transpose(0, 1).unflatten(0, inputs.shape[:-2])
        residual, spread = outputs.chunk(2, -1)
        least, most = LOG_STD_RANGE
        log_std = least + F.softplus(most - least - F.softplus(most - spread))
        return GaussianForecast(linear, self.scale, residual, log_std)


class ClassHead(nn.Module):
    """A choice among each column's few values. Shorter lists are padded with their last."""

    classes: Tensor
    exists: Tensor

    def __init__(self, columns: list[Tensor]) -> None:
        super().__init__()
        places = torch.arange(max(map(len, columns)), device=columns[0].device)
        padded = [own[places.clamp(max=len(own) - 1)] for own in columns]
        self.register_buffer("classes", torch.stack(padded, 1).float())
        self.register_buffer("exists", torch.stack([places < len(own) for own in columns], 1))
        self.width = self.classes.numel()

    def forward(self, outputs: Tensor, inputs: Tensor) -> Forecast:
        logits = outputs.unflatten(-1, self.classes.shape)
        return ClassForecast(self.classes, exclude(logits, self.exists))
