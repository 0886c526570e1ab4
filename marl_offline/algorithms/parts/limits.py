"""`limits`: each cost is taken off the reward at a price, which rises while its limit is broken.

    r' = r - Σ_k λ_k c_k             λ_k follows J_k(π) - limit_k

On the logs, a critic of each cost gives J(π) = T E[c + Q(s, π) - Q(s, a)], for episodes of T steps.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses
from marl_offline.algorithms.parts.multiplier import Multiplier
from marl_offline.data.batching.batch import Batch
from marl_offline.data.dataset import Ending
from marl_offline.data.figures import figure_rows_of
from marl_offline.errors import InputError
from marl_offline.networks.critics import Critic
from marl_offline.networks.specs import NetworkSpec, TeamSpec

FIRST_PRICE, LOG_PRICES = 0.1, (-5.0, 4.0)  # in deviations of the reward, for one of the cost
PRICE_RATE = 0.01


class Prices(nn.Module):
    """One multiplier for each limit, which the whole team shares."""

    def __init__(self, layout: TeamSpec, count: int) -> None:
        super().__init__()
        shared = replace(layout, sharing="shared")
        self.each = [Multiplier(shared, FIRST_PRICE, LOG_PRICES) for _ in range(count)]
        self.multipliers = nn.ModuleList(self.each)

    def forward(self) -> Tensor:
        return torch.stack([price()[0] for price in self.each])

    def loss(self, excess: Tensor) -> Tensor:
        pairs = zip(self.each, excess, strict=True)
        return torch.stack([price.penalty(own)[0] for price, own in pairs]).sum()


class Limits(nn.Module):
    """Costs are `[limit, B, T, 1]`: the team's, scaled as rewards are, less their logged mean."""

    logged: Tensor  # [row, limit] raw
    centre: Tensor
    scale: Tensor
    allowed: Tensor  # for a step
    highest: Tensor

    def __init__(self, owner: Algorithm, limits: Mapping[str, float], shape: NetworkSpec) -> None:
        super().__init__()
        logs, data = owner.sampler, owner.sampler.data
        if logs.grows:
            raise InputError("limits hold only when learning from logs. Set limits=null.")
        columns = [figure_rows_of(data.figures, name) for name in limits]
        self.places = [[own is one for own in data.figures.values()].index(True) for one in columns]
        logged = torch.from_numpy(np.stack([own.mean(1) for own in columns], 1)).float()
        steps, finished = logged[data.is_step], data.lengths[data.endings != Ending.CUT]
        length = float((finished if len(finished) else data.lengths).mean())
        deviation = steps.std(0, correction=0)
        scale = deviation.where(deviation > 0, 1) * logs.windows.stretch
        allowed = (torch.tensor([*limits.values()]) / length - steps.mean(0)) / scale
        tensors = {"logged": logged, "centre": steps.mean(0), "scale": scale, "allowed": allowed}
        tensors["highest"] = (steps.amax(0) - steps.mean(0)) / scale
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)
        self.prices = Prices(owner.layout, len(limits))
        self.critic = Critic(owner.layout, shape, len(limits))

    def scaled(self, raw: Tensor) -> Tensor:
        """From `[B, T, limit]` means over the team."""
        return ((raw - self.centre) / self.scale).movedim(-1, 0)[..., None]

    def in_logs(self, batch: Batch) -> Tensor:
        rows = batch.rows[..., 0] // batch.rows.shape[-1]
        return self.scaled(self.logged.index_select(0, rows.flatten()).unflatten(0, rows.shape))

    def priced(self, batch: Batch, costs: Tensor) -> Batch:
        """A step pays for what exceeds its share of the limit, so ending early gains nothing."""
        excess = costs - self.allowed.view(-1, 1, 1, 1)
        charge = (self.prices().detach().view(-1, 1, 1, 1) * excess).sum(0)
        return replace(batch, reward=batch.reward - charge)

    def dearest(self) -> Tensor:
        """The charge for the highest logged costs."""
        return (self.prices().detach() * (self.highest - self.allowed)).sum()

    def price_losses(self, batch: Batch, costs: Tensor) -> Losses:
        """From samples of what the policy's steps cost."""
        excess = torch.stack([batch.mean(own) for own in costs.detach()]) - self.allowed
        return {
            "price_loss": self.prices.loss(excess),
            "price": self.prices().max(),
            "excess": excess.max(),
        }

    def losses(self, batch: Batch, target: Critic, chosen: Tensor) -> Losses:
        """`chosen` are the policy's actions in `batch.both`. Agents' values add up."""
        now, costs, values = batch.now, self.in_logs(batch), self.critic(batch.now)
        taken = (values.logged * now.acted).sum(-1, keepdim=True)
        with torch.no_grad():
            own = (values(chosen[:, :-1]) * now.acted).sum(-1, keepdim=True)
            ahead = (target(batch.next)(chosen[:, 1:]) * batch.next.present).sum(-1, keepdim=True)
            wanted = costs + batch.discount * batch.ahead(ahead.expand_as(values.logged))
        losses = {"cost_loss": batch.mean((taken - wanted).square())}
        return losses | self.price_losses(batch, costs + own - taken)
