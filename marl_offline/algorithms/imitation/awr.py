"""Advantage-weighted regression (Peng et al., 2019), as the authors' code has it.

Each round fits V to λ-returns Y that are held fixed, then recomputes Y and fits the policy:

    L_π = -min(exp(Â / β), 20) log π(a|s),   Â = Y - V(s), standardised over all the data

Departures: our optimiser in place of SGD, and a tanh on the mean in place of the bound penalty.
"""

from typing import Literal

from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import CriticConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.whole_data import lambda_returns
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.masked import moments
from marl_offline.maths.weights import capped_exp
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import Count, Fraction, Positive

CRITIC_SHARE = 0.4  # of each round
ACTION_STD = 0.4
BOOTSTRAP = 0.7  # 1 - λ, for a horizon of 10 steps


class AWRConfig(CriticConfig):
    temperature: Positive = 2.0
    """β, in standard deviations of the advantage. The authors have 1."""
    trace: Fraction | Literal["horizon"] = "horizon"
    """λ of the returns. `horizon` is 1 - 0.7/[stretch](algorithms.md#long-episodes), so that values
    travel a whole horizon within the rounds. The authors have 0.95."""
    max_weight: Positive = 20.0
    """The cap on a step's weight."""
    rounds: Count = 20
    """Alternations of critic and actor."""


def standardised(values: Tensor, mask: Tensor) -> Tensor:
    """`[row, agent]` values, by each agent's own mean and deviation; 0 outside the mask."""
    mean, deviation = moments(values, mask)
    return (values - mean) * mask / (deviation + 1e-5)


class AWR(Algorithm):
    """Alternates fitting λ-returns and weighted cloning."""

    name = "awr"
    Config = AWRConfig

    config: AWRConfig
    returns: Tensor
    weights: Tensor

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape(), std=ACTION_STD)
        self.value = Value(self.layout, self.config.critic_shape())
        self.register_buffer("returns", self.sampler.table())
        self.register_buffer("weights", self.sampler.table())

    def phases(self) -> list[Phase]:
        critic = Update(self.value_losses, {self.value: self.config.critic_rate})
        actor = Update(self.actor_losses, {self.actor: self.config.learning_rate})
        return [
            Phase([critic], CRITIC_SHARE, self.refresh_returns),
            Phase([actor], 1 - CRITIC_SHARE, self.refresh_weights),
        ] * self.config.rounds

    def refresh_returns(self) -> None:
        if (trace := self.config.trace) == "horizon":
            trace = 1 - BOOTSTRAP / self.sampler.windows.stretch
        self.returns.copy_(lambda_returns(self.sampler, lambda steps: self.value(steps)[0], trace))

    def refresh_weights(self) -> None:
        self.refresh_returns()
        advantage = self.returns - self.sampler.scan(lambda batch: self.value(batch.now)[0])
        scores = standardised(advantage, self.sampler.scan(lambda batch: batch.valid))
        self.weights.copy_(capped_exp(scores / self.config.temperature, self.config.max_weight))

    def value_losses(self, batch: Batch) -> Losses:
        errors = batch.lookup(self.returns) - self.value(batch.now)[0]
        return {"value_loss": 0.5 * batch.mean(errors.square())}

    def actor_losses(self, batch: Batch) -> Losses:
        weights = batch.lookup(self.weights)
        return {"actor_loss": cloning_loss(self.actor(batch.now), batch, weights)}
