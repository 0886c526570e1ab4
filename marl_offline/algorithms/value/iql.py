"""Implicit Q-learning (Kostrikov et al., 2022). This is not independent Q-learning.

    L_V = |e - 1[δ < 0]| δ²,   δ = Q'(s, a) - V(s)
    L_Q = (Q(s, a) - r - γ V(s+))²
    L_π = -min(exp(β δ), 100) log π(a|s)

The three losses share one pass, so Q and π see V as it was before the step.
"""

import torch

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.expectile import Expectile, expectile_loss
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.weights import capped_exp
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import NonNegative, Positive


class IQLConfig(ReturnsConfig):
    expectile: Expectile = 0.7
    """0.5 evaluates the behaviour; near 1, V nears the best logged action's value."""
    beta: NonNegative = 1.0
    """The inverse temperature on advantages. 0 is cloning."""
    max_weight: Positive = 100.0
    """The cap on a step's weight in the policy loss."""


class IQL(Algorithm):
    """Fits an upper expectile of logged values, and clones by advantage."""

    name = "iql"
    Config = IQLConfig

    config: IQLConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.q = QLearning(self, ensemble=2)
        self.value = Value(self.layout, self.config.critic_shape())

    def phases(self) -> list[Phase]:
        rates = {self.actor: self.config.learning_rate, self.value: self.config.critic_rate}
        return [Phase([Update(self.losses, rates | self.q.rates)])]

    def losses(self, batch: Batch) -> Losses:
        config, now = self.config, batch.now
        with torch.no_grad():
            logged = self.q.target(now).logged.amin(0)
            next_value, next_policy = self.value(batch.next)[0], self.actor(batch.next)
        advantage = logged - self.value(now)[0]
        weights = capped_exp(config.beta * advantage.detach(), config.max_weight)
        return self.q.losses(batch, self.q.online(now), next_value, None, next_policy) | {
            "value_loss": expectile_loss(batch, advantage, config.expectile),
            "actor_loss": cloning_loss(self.actor(now), batch, weights),
        }
