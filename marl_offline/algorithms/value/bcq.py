"""Batch-constrained Q-learning (Fujimoto et al., 2019), in its two published forms.

Continuous: a VAE proposes actions, a perturbation moves them a little, and the target is the
best of several under `λ min Q' + (1 - λ) max Q'`. Discrete: Double DQN over the actions that a
cloned policy finds plausible. Departures: the discrete TD error is squared, not Huber, and
acting ranks proposals by the same mix of critics as the target.
"""

import torch

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig, Widths
from marl_offline.algorithms.parts.cloning import cloning_loss, output_size
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import certain
from marl_offline.maths.weights import min_max_mix
from marl_offline.networks.actors import Actor
from marl_offline.networks.generators import VAE, Perturbation, Perturbed
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import BestProposal, Greedy, greedy
from marl_offline.settings import Count, Fraction

LOGIT_DECAY = 0.01


class BCQConfig(ReturnsConfig):
    threshold: Fraction = 0.5
    """Discrete: allow actions at least this share as likely as the likeliest. 0 allows all."""
    perturbation: Fraction = 0.05
    """Continuous: Φ, how far an action may move, in halves of its range."""
    pessimism: Fraction = 0.75
    """Continuous: λ, the weight of the lower critic."""
    samples: Count = 10
    """Continuous: proposals for each target."""
    candidates: Count = 100
    """Continuous: proposals for each action taken."""
    vae_hidden: Widths | None = None
    """Continuous: the VAE's hidden widths, if not `hidden`."""


class BCQ(Algorithm):
    """Takes the best among the actions that the behaviour would take."""

    name = "bcq"
    Config = BCQConfig

    config: BCQConfig

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.q = QLearning(self, 1 if layout.discrete else 2, acts=True, has_policy=layout.discrete)
        if layout.discrete:
            self.behaviour = Actor(layout, config.shape())
        else:
            self.vae = VAE(layout, config.shape(config.vae_hidden))
            self.perturbation = Perturbation(layout, config.shape(), config.perturbation)
            self.target_perturbation = self.target_of(self.perturbation)

    def deployed(self) -> Deployable:
        config, layout = self.config, self.layout
        if layout.discrete:
            return Greedy(layout, self.q.local, self.behaviour, config.threshold)
        proposer = Perturbed(layout, self.vae, self.perturbation)
        return BestProposal(layout, self.q.local, proposer, config.candidates, config.pessimism)

    def phases(self) -> list[Phase]:
        rate = self.config.learning_rate
        if self.layout.discrete:
            return [Phase([Update(self.discrete_losses, {self.behaviour: rate} | self.q.rates)])]
        updates = [
            Update(self.vae_losses, {self.vae: rate}),
            Update(self.critic_losses, self.q.rates),
            Update(self.perturbation_losses, {self.perturbation: rate}),
        ]
        return [Phase(updates)]

    def discrete_losses(self, batch: Batch) -> Losses:
        now, ahead = batch.now, batch.next
        with torch.no_grad():
            chosen = greedy(self.q.online(ahead), self.behaviour, self.config.threshold)
            next_values, next_policy = self.q.target(ahead), certain(chosen, ahead.legal)
        values, behaviour = self.q.online(now), self.behaviour(now)
        size = batch.mean(output_size(behaviour))
        cloning = cloning_loss(behaviour, batch) + LOGIT_DECAY * size
        losses = self.q.losses(batch, values, next_values(chosen)[0], next_values, next_policy)
        return losses | self.q.teaching(batch, values) | {"behaviour_loss": cloning}

    def vae_losses(self, batch: Batch) -> Losses:
        return {"vae_loss": batch.mean(self.vae.error(batch.now))}

    def critic_losses(self, batch: Batch) -> Losses:
        now, ahead, config = batch.now, batch.next, self.config
        with torch.no_grad():
            proposals = self.vae.propose(ahead, self.vae.noise(ahead, config.samples))
            moved = self.target_perturbation(ahead, proposals)
            next_value = min_max_mix(self.q.target(ahead)(moved), config.pessimism).amax(0)
        values = self.q.online(now)
        proposer = Perturbed(self.layout, self.vae, self.perturbation)
        return self.q.losses(batch, values, next_value) | self.q.teaching(batch, values, proposer)

    def perturbation_losses(self, batch: Batch) -> Losses:
        now = batch.now
        with torch.no_grad():
            proposal = self.vae.propose(now, self.vae.noise(now, 1))[0]
        value = self.q.online.first(now, self.perturbation(now, proposal))
        return {"perturbation_loss": -batch.mean(value)}
