"""Advantage-weighted actor-critic (Nair et al., 2020).

    L_Q = (Q(s, a) - r - γ E_π Q'(s+, ·))²
    L_π = -w log π(a|s),   w = min(exp(A / λ), 100),   A = Q(s, a) - E_π Q(s, ·)

Both losses share one pass. Discrete actions use exact expectations.
"""

from typing import Literal

import torch

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.weights import batch_softmax, capped_exp
from marl_offline.networks.actors import Actor
from marl_offline.settings import Positive


class AWACConfig(ReturnsConfig):
    temperature: Positive = 1.0
    """λ. A large value is cloning."""
    weighting: Literal["capped", "batch_softmax"] = "capped"
    """Cap the weights at `max_weight`, or normalise them over the batch as the authors do."""
    max_weight: Positive = 100.0
    """The cap on a step's weight."""


class AWAC(Algorithm):
    """Evaluates the policy, and clones by advantage."""

    name = "awac"
    Config = AWACConfig

    config: AWACConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.q = QLearning(self, ensemble=2)

    def phases(self) -> list[Phase]:
        rates = {self.actor: self.config.learning_rate} | self.q.rates
        return [Phase([Update(self.losses, rates)])]

    def losses(self, batch: Batch) -> Losses:
        config = self.config
        policy, values = self.actor(batch.now), self.q.online(batch.now)
        logged = values.logged.detach().amin(0)
        with torch.no_grad():
            next_policy, next_values = self.actor(batch.next), self.q.target(batch.next)
            next_value = next_values.expected(next_policy.draws())
            scores = (logged - values.expected(policy.draws())) / config.temperature
        if config.weighting == "capped":
            weights = capped_exp(scores, config.max_weight)
        else:
            weights = batch_softmax(scores, batch.valid)
        losses = self.q.losses(batch, values, next_value, next_values, next_policy)
        return losses | {"actor_loss": cloning_loss(policy, batch, weights)}
