"""ReBRAC (Tarasov et al., 2023): TD3+BC with a second penalty and normalised critics.

    L_Q = (Q(s, a) - r - γ (Q'(s+, a') - β_Q ‖a' - a+‖²))²,   a' = π'(s+) + noise
    L_π = β_π ‖π(s) - a‖² - Q(s, π(s)) / mean |Q|

A time-out has no logged `a+`, so its target has no penalty. Discrete actions, our adaptation,
use cross-entropy in the actor and penalise a target action that is not `a+`.
"""

import torch

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.parts.cloning import distance
from marl_offline.algorithms.parts.td3 import TD3, TD3Config, intended, scale_free, smoothed
from marl_offline.data.batching.batch import Batch
from marl_offline.settings import NonNegative


class ReBRACConfig(TD3Config):
    actor_penalty: NonNegative = 0.3
    """β_π, the weight of cloning."""
    critic_penalty: NonNegative = 0.03
    """β_Q, the cost in the target of leaving the logged next action."""


class ReBRAC(TD3):
    """TD3+BC with a cloning penalty in the critic's target too."""

    name = "rebrac"
    Config = ReBRACConfig

    config: ReBRACConfig

    def critic_losses(self, batch: Batch) -> Losses:
        ahead = batch.next
        with torch.no_grad():
            next_policy, next_values = self.target_actor(ahead), self.q.target(ahead)
            draws = smoothed(next_policy, self.config.noise_clip)
            gaps = draws.actions - ahead.actions
            departure = draws.mean(gaps != 0 if self.layout.discrete else gaps.square().sum(-1))
            penalty = self.config.critic_penalty * departure * ahead.acted
            next_value = next_values.expected(draws) - penalty
        return self.q.losses(batch, self.q.online(batch.now), next_value, next_values, next_policy)

    def actor_losses(self, batch: Batch) -> Losses:
        policy = self.actor(batch.now)
        value = scale_free(self.q.online(batch.now).expected(intended(policy)), batch.valid)
        cloning = self.config.actor_penalty * distance(policy, batch.now.actions)
        return {"actor_loss": batch.mean(cloning - value)}
