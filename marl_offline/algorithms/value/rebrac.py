"""ReBRAC (Tarasov et al., 2023): TD3+BC with a second penalty and normalised critics.

    L_Q = (Q(s, a) - r - γ (Q'(s+, a') - β_Q ‖a' - a+‖²))²,   a' = π'(s+) + noise
    L_π = β_π ‖π(s) - a‖² - Q(s, π(s)) / mean |Q|

A time-out has no logged `a+`, so its target has no penalty. Discrete actions, our adaptation,
use cross-entropy in the actor and penalise a target action that is not `a+`.

With `advantage_weighting` it is TD3-AWR (Jackson et al., 2025): cloning is weighted by
`min(exp(η (Q'(s, a) - V(s))), 100)`, where V is an expectile, as in IQL.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.base import Losses, Phase, Update
from marl_offline.algorithms.parts.cloning import distance
from marl_offline.algorithms.parts.expectile import Expectile, expectile_loss
from marl_offline.algorithms.parts.td3 import TD3, TD3Config, intended, scale_free, smoothed
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.weights import capped_exp
from marl_offline.networks.critics import Value
from marl_offline.settings import NonNegative

MAX_WEIGHT = 100.0


class ReBRACConfig(TD3Config):
    actor_penalty: NonNegative = 0.3
    """β_π, the weight of cloning."""
    critic_penalty: NonNegative = 0.03
    """β_Q, the cost in the target of leaving the logged next action."""
    advantage_weighting: NonNegative = 0.0
    """η. Above 0, cloning favours the logged actions of high advantage, which is TD3-AWR."""
    expectile: Expectile = 0.7
    """With `advantage_weighting`, the expectile that advantages count from."""


class ReBRAC(TD3):
    """TD3+BC with a cloning penalty in the critic's target too."""

    name = "rebrac"
    Config = ReBRACConfig

    config: ReBRACConfig

    def build(self) -> None:
        super().build()
        if self.config.advantage_weighting:
            self.value = Value(self.layout, self.config.critic_shape())

    def phases(self) -> list[Phase]:
        (phase,) = super().phases()
        if not self.config.advantage_weighting:
            return [phase]
        value = Update(self.value_losses, {self.value: self.config.critic_rate})
        return [Phase([value, *phase.updates])]

    def advantage(self, steps: Steps) -> Tensor:
        return self.q.target(steps).logged.amin(0) - self.value(steps)[0]

    def value_losses(self, batch: Batch) -> Losses:
        advantage = self.advantage(batch.now)
        return {"value_loss": expectile_loss(batch, advantage, self.config.expectile)}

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
        if weighting := self.config.advantage_weighting:
            with torch.no_grad():
                weights = capped_exp(weighting * self.advantage(batch.now), MAX_WEIGHT)
            cloning = weights * cloning
        return {"actor_loss": batch.mean(cloning - value)}
