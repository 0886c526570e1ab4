"""BEAR (Kumar et al., 2019), as the authors' later code has it.

    L_Q = (Q(s, a) - r - γ max_j mix Q'(s+, a_j))²,   a_j ~ π(s+)
    L_π = -min Q(s, π(s)) + η MMD(μ(s), π(s)),   with η learned to hold MMD at ε

μ is a VAE, and MMD compares samples before the tanh. Discrete actions, our adaptation, use a
cloned μ, the exact MMD of one-hot actions and the policy's expected value. They bound its square,
since with a loss that is linear in π, η would swing the policy between μ and greed.
"""

from functools import partial

import torch

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import Early, ReturnsConfig, Widths
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.multiplier import Multiplier
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Draws
from marl_offline.maths.divergences import Kernel, one_hot_squared_mmd, squared_mmd
from marl_offline.maths.weights import min_max_mix
from marl_offline.networks.actors import Actor
from marl_offline.networks.generators import VAE
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import BestProposal
from marl_offline.settings import Count, Fraction, Positive


class BEARConfig(ReturnsConfig):
    budget: Positive = 0.05
    """ε, the MMD allowed."""
    kernel: Kernel = "laplacian"
    """The MMD's kernel. Both are the same on discrete actions."""
    sigma: Positive = 20.0
    """The kernel is `exp(-distance / (2 sigma))`."""
    mmd_samples: Count = 4
    """Continuous: samples of each policy in the MMD."""
    pessimism: Fraction = 0.75
    """The weight of the lower critic in the target."""
    samples: Count = 10
    """Continuous: proposals for each target."""
    candidates: Count = 100
    """Continuous: proposals for each action taken."""
    vae_hidden: Widths | None = None
    """Continuous: the VAE's hidden widths, if not `hidden`."""
    warm_up: Early = 0.04
    """The share of the run in which the actor only matches the behaviour."""


class BEAR(Algorithm):
    """Keeps the policy within an MMD budget of the behaviour."""

    name = "bear"
    Config = BEARConfig

    config: BEARConfig

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.actor = Actor(layout, config.shape(), squashed=True)
        self.q = QLearning(self, ensemble=2, acts=not layout.discrete)
        shape = config.shape(config.vae_hidden)
        self.behaviour = Actor(layout, shape) if layout.discrete else VAE(layout, shape)
        self.multiplier = Multiplier(layout, limits=(-5.0, 10.0))

    def deployed(self) -> Deployable:
        if self.layout.discrete:
            return self.actor
        count, pessimism = self.config.candidates, self.config.pessimism
        return BestProposal(self.layout, self.q.local, self.actor, count, pessimism)

    def phases(self) -> list[Phase]:
        rate, warm_up = self.config.learning_rate, self.config.warm_up
        critic = Update(self.critic_losses, {self.behaviour: rate} | self.q.rates)
        rates = {self.actor: rate, self.multiplier: rate}
        return [
            Phase([critic, Update(partial(self.actor_losses, value_weight=weight), rates)], share)
            for weight, share in ((0.0, warm_up), (1.0, 1 - warm_up))
        ]

    def critic_losses(self, batch: Batch) -> Losses:
        now, config = batch.now, self.config
        with torch.no_grad():
            next_policy, next_values = self.actor(batch.next), self.q.target(batch.next)
            draws = next_policy.draws(config.samples)
            mixed = min_max_mix(next_values(draws.actions), config.pessimism)
            next_value = draws.mean(mixed) if self.layout.discrete else mixed.amax(0)
        values = self.q.online(now)
        losses = self.q.losses(batch, values, next_value, next_values, next_policy)
        if isinstance(self.behaviour, VAE):
            losses["vae_loss"] = batch.mean(self.behaviour.error(now))
        else:
            losses["behaviour_loss"] = cloning_loss(self.behaviour(now), batch)
        return losses | self.q.teaching(batch, values, self.actor)

    def actor_losses(self, batch: Batch, value_weight: float) -> Losses:
        now, config = batch.now, self.config
        policy, bandwidth = self.actor(now), 2 * config.sigma
        if isinstance(self.behaviour, VAE):
            with torch.no_grad():
                noise = self.behaviour.noise(now, config.mmd_samples)
                logged = self.behaviour.before_tanh(now, noise)
            own = policy.raw_sample(config.mmd_samples) * now.legal
            squared = squared_mmd(logged, own, config.kernel, bandwidth)
            draws = Draws.single(own[0].tanh())
        else:
            squared = one_hot_squared_mmd(policy, self.behaviour(now), bandwidth)
            draws = policy.draws()
        mmd = (squared.clamp(min=0) + 1e-6).sqrt()
        excess = mmd - config.budget
        if self.layout.discrete:  # the same slope at ε
            excess = (squared - config.budget**2) / (2 * config.budget)
        value = value_weight * self.q.online(now).expected(draws)
        cost = self.multiplier.penalty(excess) - value
        return {"actor_loss": batch.mean(cost, batch.valid), "mmd": batch.mean(mmd)}
