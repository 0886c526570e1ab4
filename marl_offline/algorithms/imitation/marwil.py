"""MARWIL (Wang et al., 2018), after RLlib's implementation.

    A = G - V(s),   c² <- c² + ρ (mean A² - c²)
    L = -min(exp(β A / c), 20) log π(a|s) + ½ A²

G is the discounted return to the episode's end, plus V of the final observation after a
time-out; that tail is refreshed `rounds` times. Unlike RLlib, c² starts at the first batch's
value and adapts faster, and the weights are capped.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import CriticConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.whole_data import lambda_returns
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.masked import agent_mean
from marl_offline.maths.weights import capped_exp
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import Count, Fraction, NonNegative, Positive


class MARWILConfig(CriticConfig):
    beta: NonNegative = 1.0
    """The inverse temperature on advantages, in units of their size. 0 is cloning."""
    max_weight: Positive = 20.0
    """The cap on a step's weight."""
    scale_rate: Fraction = 1e-3
    """ρ. RLlib has 1e-8."""
    scale_start: Positive | None = None
    """The first c², if not the first batch's. RLlib has 100."""
    rounds: Count = 20
    """How often the returns' tails are refreshed."""


class MARWIL(Algorithm):
    """Weighs cloning by Monte Carlo advantages."""

    name = "marwil"
    Config = MARWILConfig

    config: MARWILConfig
    returns: Tensor
    squared_scale: Tensor

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.value = Value(self.layout, self.config.critic_shape())
        self.register_buffer("returns", self.sampler.table())
        start = self.config.scale_start or 0.0
        self.register_buffer("squared_scale", torch.full((self.layout.agents,), start))

    def phases(self) -> list[Phase]:
        rates = {self.actor: self.config.learning_rate, self.value: self.config.critic_rate}
        return [Phase([Update(self.losses, rates)], prepare=self.refresh)] * self.config.rounds

    def refresh(self) -> None:
        self.returns.copy_(lambda_returns(self.sampler, lambda steps: self.value(steps)[0], 1.0))

    def losses(self, batch: Batch) -> Losses:
        config, mask = self.config, batch.valid
        advantage = batch.lookup(self.returns) - self.value(batch.now)[0]
        with torch.no_grad():
            rate = torch.where(self.squared_scale > 0, config.scale_rate, 1.0)
            self.squared_scale.lerp_(agent_mean(advantage.square(), mask), rate)
            scores = config.beta * advantage * mask / (1e-8 + self.squared_scale.sqrt())
        weights = capped_exp(scores, config.max_weight)
        return {
            "actor_loss": cloning_loss(self.actor(batch.now), batch, weights),
            "value_loss": 0.5 * batch.mean(advantage.square(), mask),
        }
