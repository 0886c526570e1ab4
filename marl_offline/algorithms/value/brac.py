"""Behaviour-regularised actor-critic (Wu et al., 2019).

    L_Q = (Q(s, a) - r - γ (E_π Q'(s+, ·) - α D(s+)))²     without D under `policy` regularisation
    L_π = α D(s) - E_π Q(s, ·)

D estimates a divergence of π from the behaviour: through a cloned μ (`kl`, `mmd`) or through a
discriminator g (`dual_kl`, `wasserstein`). g takes one step for each batch, not three, and μ
goes on learning after its pretraining, since short runs leave it too rough to freeze. Discrete
actions, our adaptation, use the exact divergence from a cloned μ, so `dual_kl` equals `kl`.
"""

from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import Early, ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.multiplier import Multiplier
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Categorical, Distribution, Draws
from marl_offline.maths.divergences import one_hot_squared_mmd, squared_mmd
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Critic
from marl_offline.settings import Count, NonNegative, Positive

MMD_BANDWIDTH = 20.0
GRADIENT_PENALTY = 5.0
LOG_FLOOR = -20.0  # on log μ, for discrete actions that the data lacks
INSIDE = 1 - 1e-3


class BRACConfig(ReturnsConfig):
    regularise: Literal["value", "policy"] = "value"
    """Penalise the divergence in the critic's target as well, or in the policy loss only."""
    divergence: Literal["kl", "mmd", "dual_kl", "wasserstein"] = "kl"
    """How the distance from the behaviour is measured."""
    alpha: Positive | None = None
    """Its weight. By default 10 for `mmd`, and 1 for the others."""
    budget: NonNegative | None = None
    """If set, α is learned, to hold the divergence below this."""
    samples: Count = 4
    """Continuous: samples in `kl` and `mmd`."""
    pretraining: Early = 0.2
    """The share of the run that only fits μ."""
    warm_up: Early = 0.04
    """The share of the rest in which the actor only matches the behaviour."""


def dual_kl(own: Tensor, logged: Tensor) -> Tensor:
    """From g at the policy's action and at the logged one. `softplus g` estimates π / μ."""
    return (F.softplus(own) + 1e-8).log() - F.softplus(logged) + 1


class BRAC(Algorithm):
    """Penalises a divergence from the behaviour, in the value or in the policy."""

    name = "brac"
    Config = BRACConfig

    config: BRACConfig

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.actor = Actor(layout, config.shape(), squashed=True)
        self.q = QLearning(self, ensemble=2)
        alpha = config.alpha or (10.0 if config.divergence == "mmd" else 1.0)
        self.alpha = Multiplier(layout, alpha, limits=(-20.0, 20.0))
        self.alpha.requires_grad_(config.budget is not None)
        self.dual = config.divergence in ("dual_kl", "wasserstein") and not layout.discrete
        if self.dual:
            self.discriminator = Critic(layout, config.shape())
        else:
            self.behaviour = Actor(layout, config.shape(), squashed=True)

    def phases(self) -> list[Phase]:
        config, rate = self.config, self.config.learning_rate
        rates = {self.actor: rate, self.alpha: rate}
        critic = Update(self.critic_losses, self.q.rates)
        if self.dual:
            model, pretraining = Update(self.discriminator_losses, {self.discriminator: rate}), 0.0
        else:
            model = Update(self.behaviour_losses, {self.behaviour: rate})
            pretraining = config.pretraining
        warming, improving = (
            Update(partial(self.actor_losses, value_weight=w), rates) for w in (0, 1)
        )
        return [
            Phase([model], pretraining),
            Phase([critic, warming, model], (1 - pretraining) * config.warm_up),
            Phase([critic, improving, model], (1 - pretraining) * (1 - config.warm_up)),
        ]

    def divergence(self, steps: Steps, policy: Distribution) -> tuple[Tensor, Draws]:
        """D at some steps, and actions of the policy to value."""
        kind = self.config.divergence
        if isinstance(policy, Categorical):
            behaviour, draws = self.behaviour(steps), policy.draws()
            if kind == "mmd":
                return one_hot_squared_mmd(policy, behaviour, MMD_BANDWIDTH), draws
            if kind == "wasserstein":
                return 0.5 * (policy.probs - behaviour.probs).abs().sum(0), draws
            return draws.mean(draws.log_probs - behaviour.log_probs.clamp(min=LOG_FLOOR)), draws
        actions, log_probs = policy.sample(1 if self.dual else self.config.samples)
        if self.dual:  # a time-out's final observation has no logged action to compare with
            divergence = self._dual(steps, actions[0]) * steps.acted
        elif kind == "mmd":
            logged = self.behaviour(steps).sample(self.config.samples)[0].detach()
            divergence = squared_mmd(actions, logged, "laplacian", MMD_BANDWIDTH)
        else:
            inside = actions.clamp(-INSIDE, INSIDE)
            divergence = (log_probs - self.behaviour(steps).log_prob(inside)).mean(0)
        return divergence, Draws.single(actions[0])

    def _dual(self, steps: Steps, actions: Tensor) -> Tensor:
        own, logged = self.discriminator(steps)(torch.stack([actions, steps.actions]))[0]
        return dual_kl(own, logged) if self.config.divergence == "dual_kl" else own - logged

    def behaviour_losses(self, batch: Batch) -> Losses:
        return {"behaviour_loss": cloning_loss(self.behaviour(batch.now), batch)}

    def critic_losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            next_policy, next_values = self.actor(batch.next), self.q.target(batch.next)
            divergence, draws = self.divergence(batch.next, next_policy)
            next_value = next_values.expected(draws)
            if self.config.regularise == "value":
                next_value = next_value - self.alpha() * divergence
        return self.q.losses(batch, self.q.online(batch.now), next_value, next_values, next_policy)

    def actor_losses(self, batch: Batch, value_weight: float) -> Losses:
        divergence, draws = self.divergence(batch.now, self.actor(batch.now))
        penalty = self.alpha.penalty(divergence - (self.config.budget or 0))
        value = value_weight * self.q.online(batch.now).expected(draws)
        return {
            "actor_loss": batch.mean(penalty - value),
            "divergence": batch.mean(divergence),
        }

    def discriminator_losses(self, batch: Batch) -> Losses:
        now = batch.now
        with torch.no_grad():
            own = self.actor(now).sample(1)[0][0]
            between = torch.lerp(own, now.actions, torch.rand_like(now.present)[..., None])
        scores = self.discriminator(now)(between.requires_grad_())
        (slope,) = torch.autograd.grad(scores.sum(), between, create_graph=True)
        steepness = (((slope * now.legal).square().sum(-1) + 1e-12).sqrt() - 1).relu().square()
        loss = GRADIENT_PENALTY * steepness - self._dual(now, own)
        return {"discriminator_loss": batch.mean(loss)}
