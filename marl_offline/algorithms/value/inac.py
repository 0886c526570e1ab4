"""In-sample actor-critic (Xiao et al., 2023), as the authors' code has it.

    L_μ = -log μ(a|s)
    L_V = ½ (V(s) - E_π[Q'(s, ·) - τ log π])²
    L_Q = (Q(s, a) - r - γ E_π[Q'(s+, ·) - τ log π])²
    L_π = -clip(exp((Q(s, a) - V(s)) / τ - log μ(a|s))) log π(a|s)

The losses share one pass. Discrete actions use exact expectations.
"""

from typing import Literal

import torch

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.weights import capped_exp
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import Positive

TEMPERATURE = 0.33


class InACConfig(ReturnsConfig):
    temperature: Positive | Literal["horizon"] = "horizon"
    """τ, the weight of the policy's entropy. `horizon` is
    0.33/[stretch](algorithms.md#long-episodes), which keeps its ratio to the rewards."""
    max_weight: Positive = 100.0
    """The cap on a step's weight. The authors' code has 10,000."""


class InAC(Algorithm):
    """The softmax policy over the data's support, whatever the frequencies in it."""

    name = "inac"
    Config = InACConfig

    config: InACConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.behaviour = Actor(self.layout, self.config.shape())
        self.q = QLearning(self, ensemble=2)
        self.value = Value(self.layout, self.config.critic_shape())
        given, stretch = self.config.temperature, self.sampler.windows.stretch
        self.temperature = TEMPERATURE / stretch if given == "horizon" else given

    def phases(self) -> list[Phase]:
        rate = self.config.learning_rate
        rates = {self.actor: rate, self.behaviour: rate, self.value: self.config.critic_rate}
        return [Phase([Update(self.losses, rates | self.q.rates)])]

    def losses(self, batch: Batch) -> Losses:
        now, temperature = batch.now, self.temperature
        policy, behaviour = self.actor(now), self.behaviour(now)
        values, value = self.q.online(now), self.value(now)[0]
        logged = values.logged.detach().amin(0)
        with torch.no_grad():
            soft_value = self.q.target(now).expected(policy.draws(), temperature)
            next_policy, next_values = self.actor(batch.next), self.q.target(batch.next)
            next_value = next_values.expected(next_policy.draws(), temperature)
        scores = (logged - value) / temperature - behaviour.log_prob(now.actions)
        weights = capped_exp(scores.detach(), self.config.max_weight).clamp(min=1e-8)
        return self.q.losses(batch, values, next_value, next_values, next_policy) | {
            "behaviour_loss": cloning_loss(behaviour, batch),
            "value_loss": 0.5 * batch.mean((value - soft_value).square()),
            "actor_loss": cloning_loss(policy, batch, weights),
        }
