"""SAC-N (An et al., 2021): soft actor-critic, made cautious by the least of N critics.

    L_Q = Σ_i (Q_i(s, a) - r - γ E_π[min Q'(s+, ·) - α log π])²
    L_π = E_π[α log π - min Q(s, ·)] - β log π(a|s)

The paper has β = 0, and up to 500 critics for narrow data. On long episodes a few critics are not
enough, so there we add the cloning term of Beeson and Montana (2023). Discrete actions, our
adaptation, use exact expectations and a fixed α.
"""

from typing import Literal

import torch

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss, cloning_weight
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.algorithms.parts.soft_actor import Temperature
from marl_offline.data.batching.batch import Batch
from marl_offline.networks.actors import Actor
from marl_offline.settings import Count, NonNegative, Positive

TEMPERATURE = 0.5


class SACNConfig(ReturnsConfig):
    critics: Count = 4
    """N. More critics are more cautious about actions that the data lacks."""
    temperature: Positive | Literal["horizon"] = "horizon"
    """α: fixed for discrete actions, and the start of a learned one for continuous. `horizon` is
    0.5/[stretch](algorithms.md#long-episodes), which keeps its ratio to the rewards."""
    cloning: NonNegative | Literal["horizon"] = "horizon"
    """β, the weight of cloning. `horizon` is 1 - 1/stretch, or less if no episode is as long as the
    horizon. 0 is the paper's method."""


class SACN(Algorithm):
    """SAC with the least of N critics."""

    name = "sac_n"
    Config = SACNConfig

    config: SACNConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape(), squashed=True)
        self.q = QLearning(self, self.config.critics)
        alpha, stretch = self.config.temperature, self.sampler.windows.stretch
        alpha = TEMPERATURE / stretch if alpha == "horizon" else alpha
        self.temperature = Temperature(self.layout, alpha)
        self.cloning = cloning_weight(self.config.cloning, self.sampler)

    def phases(self) -> list[Phase]:
        rate = self.config.learning_rate
        actor = Update(self.actor_losses, {self.actor: rate, self.temperature: rate})
        return [Phase([actor, Update(self.critic_losses, self.q.rates)])]

    def actor_losses(self, batch: Batch) -> Losses:
        policy = self.actor(batch.now)
        draws = policy.draws()
        value = self.q.online(batch.now).expected(draws, self.temperature())
        loss = -batch.mean(value)
        if self.cloning:
            loss = loss + self.cloning * cloning_loss(policy, batch)
        return {"actor_loss": loss} | self.temperature.losses(batch, draws)

    def critic_losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            next_policy, next_values = self.actor(batch.next), self.q.target(batch.next)
            next_value = next_values.expected(next_policy.draws(), self.temperature())
        return self.q.losses(batch, self.q.online(batch.now), next_value, next_values, next_policy)
