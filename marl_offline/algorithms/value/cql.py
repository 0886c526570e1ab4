"""Conservative Q-learning (Kumar et al., 2020), as the authors' code has it.

    L_Q = TD + w Σ_i (R_i(s) - Q_i(s, a))

R is a soft maximum of Q over actions, in one of the paper's three forms. Continuous actions use
a SAC actor that starts by cloning. Discrete actions use Double DQN and exact sums, and act
greedily; there `rho` weighs by `softmax Q`, and `var` is our adaptation with a constant factor.

With `calibrate` it is Cal-QL (Nakamoto et al., 2023): in R, the policy's actions count as at least
the behaviour's value, so the penalty never pushes them below it. That value is fitted by TD.
"""

import math
from functools import partial
from typing import Literal

import torch
from einops import rearrange
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import Early, ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss, cloning_weight
from marl_offline.algorithms.parts.conservative import penalty_losses, proposals
from marl_offline.algorithms.parts.multiplier import Multiplier
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.algorithms.parts.soft_actor import Temperature
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution, certain, choices
from marl_offline.maths.masked import exclude
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Value
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import Greedy, greedy
from marl_offline.settings import Count, NonNegative, Positive


class CQLConfig(ReturnsConfig):
    penalty: NonNegative = 0.7
    """w, the weight of the conservative penalty. A large value is cloning."""
    variant: Literal["H", "rho", "rho_code", "var"] = "H"
    """R. `rho` is the paper's form, and `rho_code` the one in the authors' code."""
    deviations: NonNegative = 0.2
    """For `var`, R is the mean of Q over uniform actions plus this many deviations."""
    budget: float | None = None
    """κ. If set, a learned multiplier holds the weighted penalty below it (Lagrange)."""
    samples: Count = 4
    """Continuous actions drawn from each proposal. The authors draw 10."""
    max_backup: bool = False
    """Bootstrap from the best of `samples` continuous actions, not from one."""
    temperature: Positive = 0.05
    """The start of the continuous actor's learned entropy weight."""
    cloning: NonNegative | Literal["horizon"] = "horizon"
    """The weight of cloning in the continuous actor's loss, as in `sac_n`. 0 is the paper's."""
    warm_up: Early = 0.04
    """The share of the run in which the continuous actor only clones."""
    calibrate: bool = False
    """Keep the penalty from pushing values below the behaviour's, which is Cal-QL. It suits runs
    that will be fine-tuned."""


class CQL(Algorithm):
    """Pushes down the values of actions that the data lacks."""

    name = "cql"
    Config = CQLConfig

    config: CQLConfig

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.q = QLearning(self, ensemble=1 if layout.discrete else 2, acts=layout.discrete)
        self.multiplier = Multiplier(layout, limits=(-10.0, math.log(1e6)))
        if config.calibrate:
            self.reference = Value(layout, config.critic_shape())
            self.target_reference = self.target_of(self.reference)
        if not layout.discrete:
            self.actor = Actor(layout, config.shape(), squashed=True)
            self.temperature = Temperature(layout, config.temperature)
            self.cloning = cloning_weight(config.cloning, self.sampler)

    def deployed(self) -> Deployable:
        return Greedy(self.layout, self.q.local) if self.layout.discrete else self.actor

    def phases(self) -> list[Phase]:
        config = self.config
        lagrange = {} if config.budget is None else {self.multiplier: config.critic_rate}
        critics = self.q.rates | lagrange
        critics |= {self.reference: config.critic_rate} if config.calibrate else {}
        if self.layout.discrete:
            return [Phase([Update(self.discrete_losses, critics)])]
        critic = Update(self.critic_losses, critics)
        rates = {self.actor: config.learning_rate, self.temperature: config.learning_rate}
        return [
            Phase([critic, Update(partial(self.actor_losses, cloning=cloning), rates)], share)
            for cloning, share in ((True, config.warm_up), (False, 1 - config.warm_up))
        ]

    def discrete_losses(self, batch: Batch) -> Losses:
        now, ahead = batch.now, batch.next
        actions, legal = choices(now.legal), rearrange(now.legal, "... choice -> choice ...")
        with torch.no_grad():
            next_values = self.q.target(ahead)
            chosen = greedy(self.q.online(ahead))
        values = self.q.online(now)
        table = self._calibrated(values(actions), now, actions != now.actions)
        if self.config.variant == "var":
            soft_max = self._mean_plus_deviation(table, legal / legal.sum(0))
        elif self.config.variant == "rho":
            softmax = exclude(table, legal).detach().log_softmax(1)
            soft_max = (exclude(table, legal) + softmax).logsumexp(1)
        else:
            soft_max = exclude(table, legal).logsumexp(1)
        next_policy = certain(chosen, ahead.legal)
        losses = self.q.losses(batch, values, next_values(chosen)[0], next_values, next_policy)
        return losses | self._penalty(batch, soft_max, values) | self.q.teaching(batch, values)

    def critic_losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            policy, next_policy = self.actor(batch.now), self.actor(batch.next)
            next_values = self.q.target(batch.next)
            count = self.config.samples if self.config.max_backup else 1
            next_value = next_values(next_policy.sample(count)[0]).amax(1).amin(0)
        values = self.q.online(batch.now)
        soft_max = self._sampled_soft_max(batch, values, policy, next_policy)
        losses = self.q.losses(batch, values, next_value, next_values, next_policy)
        return losses | self._penalty(batch, soft_max, values)

    def _sampled_soft_max(
        self, batch: Batch, values: ActionValues, policy: Distribution, next_policy: Distribution
    ) -> Tensor:
        count, variant = self.config.samples, self.config.variant
        actions, log_densities = proposals(batch, policy, next_policy, count)
        uniform, own, _ = actions.chunk(3)
        if variant == "var":
            shares = torch.full_like(log_densities[:count], 1 / count)
            return self._mean_plus_deviation(values(uniform), shares)
        if variant == "rho":
            return self._calibrated(values(own), batch.now).logsumexp(1) - math.log(count)
        proposed = torch.arange(len(actions), device=actions.device).view(-1, 1, 1, 1) >= count
        table = self._calibrated(values(actions), batch.now, proposed)
        if variant == "rho_code":
            return torch.cat([table, values.logged[:, None]], 1).logsumexp(1)
        return (table - log_densities).logsumexp(1)

    def _calibrated(self, table: Tensor, steps: Steps, where: Tensor | None = None) -> Tensor:
        if not self.config.calibrate:
            return table
        raised = table.maximum(self.reference(steps)[0].detach())
        return raised if where is None else torch.where(where, raised, table)

    def _mean_plus_deviation(self, table: Tensor, shares: Tensor) -> Tensor:
        mean = (shares * table).sum(1)
        variance = (shares * (table - mean[:, None]).square()).sum(1)
        return mean + self.config.deviations * (variance + 1e-8).sqrt()

    def _penalty(self, batch: Batch, soft_max: Tensor, values: ActionValues) -> Losses:
        gap = soft_max - values.logged
        penalty = self.config.penalty * gap
        if self.config.budget is not None:
            penalty = self.multiplier.penalty(penalty - self.config.budget)
        losses = penalty_losses(batch, gap, penalty)
        if self.config.calibrate:
            target = batch.target(self.target_reference(batch.next)[0])
            losses["reference_loss"] = batch.mean((self.reference(batch.now)[0] - target).square())
        return losses

    def actor_losses(self, batch: Batch, cloning: bool) -> Losses:
        policy = self.actor(batch.now)
        draws = policy.draws()
        if cloning:
            value = policy.log_prob(batch.now.actions) - self.temperature() * draws.log_probs[0]
        else:
            value = self.q.online(batch.now).expected(draws, self.temperature())
        loss = -batch.mean(value)
        if self.cloning:
            loss = loss + self.cloning * cloning_loss(policy, batch)
        return {"actor_loss": loss} | self.temperature.losses(batch, draws)
