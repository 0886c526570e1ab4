"""Advantage-weighted behaviour model (Siegel et al., "Keep Doing What Worked", 2020).

    L_Q = (Q(s, a) - r - γ V(s+))²,   V(s) = E_{π'} Q'(s, ·)
    L_p = -w log p(a|s),   w = 1 (`bm`), or 1 where the window's return R_t ≥ V(s_t) (`abm`)

π maximises Q within KL(π ‖ p) ≤ ε, by MPO or by SVG. The authors published no code: the duals
and trust regions follow standard MPO and are unverified. Targets move by Polyak averaging, and
the trust regions are wider to suit that. Discrete actions, our adaptation, use exact sums.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig, Size
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.multiplier import Multiplier
from marl_offline.algorithms.parts.q_learning import QLearning, window_returns
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Distribution, Gaussian
from marl_offline.maths.divergences import gaussian_kl_parts, kl
from marl_offline.maths.weights import log_partition
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues
from marl_offline.networks.recipes import Deployable
from marl_offline.settings import Count, NonNegative, Positive


class ABMConfig(ReturnsConfig):
    prior: Literal["abm", "bm"] = "abm"
    """Fit the prior to the steps that did better than the policy, or to all."""
    improvement: Literal["mpo", "svg"] = "mpo"
    """Fit the policy to reweighted samples of the prior, or follow the critic's gradient."""
    budget: NonNegative = 0.1
    """ε, the KL allowed from the prior. With 0, the prior itself acts."""
    trust: Positive = 0.1
    """MPO: the KL allowed from the target policy. A Gaussian's deviation gets 1% of it."""
    samples: Count = 4
    """Continuous: actions in each expectation. The paper has 20."""
    multiplier_rate: Positive = 1e-2
    """The learning rate of the multipliers."""
    window: Size | None = 4


class ABM(Algorithm):
    """Improves within a KL bound of a prior that clones what worked."""

    name = "abm"
    Config = ABMConfig

    config: ABMConfig

    def build(self) -> None:
        self.actor, self.prior = (Actor(self.layout, self.config.shape()) for _ in range(2))
        self.target_actor = self.target_of(self.actor)
        self.target_prior = self.target_of(self.prior)
        self.q = QLearning(self, ensemble=1)
        self.eta, self.mean_trust, self.std_trust = (Multiplier(self.layout) for _ in range(3))

    def deployed(self) -> Deployable:
        return self.actor if self.config.budget else self.prior

    def phases(self) -> list[Phase]:
        config, rate = self.config, self.config.learning_rate
        multipliers: list[nn.Module] = [self.eta, self.mean_trust, self.std_trust]
        dual_rates = dict.fromkeys(multipliers, config.multiplier_rate)
        fit = Update(self.critic_and_prior_losses, {self.prior: rate} | self.q.rates)
        improve = Update(self.actor_losses, {self.actor: rate} | dual_rates)
        return [Phase([fit, improve] if config.budget else [fit])]

    def critic_and_prior_losses(self, batch: Batch) -> Losses:
        config = self.config
        target_policy = self.target_actor if config.budget else self.target_prior
        with torch.no_grad():
            draws = target_policy(batch.both).draws(config.samples)
            value = self.q.target(batch.both).expected(draws)
            better = (window_returns(batch, value[:, 1:], 1) >= value[:, :-1]) * batch.valid
            next_policy = target_policy(batch.next)
        losses = self.q.losses(batch, self.q.online(batch.now), value[:, 1:], None, next_policy)
        weights = better if config.prior == "abm" else None
        return losses | {"prior_loss": cloning_loss(self.prior(batch.now), batch, weights)}

    def actor_losses(self, batch: Batch) -> Losses:
        now, config = batch.now, self.config
        policy, values = self.actor(now), self.q.target(now)
        if config.improvement == "mpo":
            loss = self.mpo(policy, self.target_prior(now), values)
            loss = loss + self._trust_region(self.target_actor(now), policy)
        else:
            penalty = self.eta.penalty(kl(policy, self.target_prior(now)) - config.budget)
            loss = penalty - values.expected(policy.draws())
        return {"actor_loss": batch.mean(loss)}

    def mpo(self, policy: Distribution, prior: Distribution, values: ActionValues) -> Tensor:
        """The temperature's dual, plus the cross-entropy to the reweighted prior."""
        draws, eta = prior.draws(self.config.samples), self.eta()
        table = values(draws.actions)[0]
        scores = (table - draws.mean(table)) / eta  # centring only shifts the dual by a constant
        dual = eta * (self.config.budget + log_partition(scores, draws.log_shares))
        weights = (scores + draws.log_shares).detach().softmax(0)
        return dual - (weights * policy.log_prob(draws.actions)).sum(0)

    def _trust_region(self, before: Distribution, policy: Distribution) -> Tensor:
        trust = self.config.trust
        if isinstance(before, Gaussian) and isinstance(policy, Gaussian):
            of_mean, of_std = gaussian_kl_parts(before, policy)
            penalty = self.mean_trust.penalty(of_mean - trust)
            return penalty + self.std_trust.penalty(of_std - trust / 100)
        return self.mean_trust.penalty(kl(before, policy) - trust)
