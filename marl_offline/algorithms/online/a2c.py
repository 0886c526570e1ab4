"""Synchronous advantage actor-critic (after Mnih et al., 2016), with a central critic.

    A   = Y - V(s),      Y the λ-return to the end of the window
    L_V = ½ A²
    L_π = -Â log π(a|h) - β H(π),      Â = A, standardised over each agent's steps in the batch

Departures: it plays whole episodes, and draws its windows from the latest of them. Continuous
actions are squashed by tanh, so that a stored action has the density that it was drawn with.
"""

from typing import Literal

from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import CriticConfig, Size
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.ppo import advantages_of
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Distribution, Factored
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import Count, Fraction, NonNegative, Positive


class A2CConfig(CriticConfig):
    trace: Fraction = 0.8
    """λ of the returns."""
    entropy: NonNegative = 0.01
    """β, the weight of the policy's entropy."""
    steps: Count = 2000
    window: Size | None = 8
    learning_rate: Positive = 2e-3
    critic: Literal["local", "state"] = "state"


def entropy_of(policy: Distribution) -> Tensor:
    """Exact for discrete actions, and from one reparameterised sample for continuous ones."""
    if isinstance(policy, Factored):
        return -(policy.logits.softmax(-1) * policy.logits.log_softmax(-1)).sum((-2, -1))
    draws = policy.draws()
    return -draws.mean(draws.log_probs)


class A2C(Algorithm):
    """Advantage actor-critic on the latest episodes, with a central critic."""

    name = "a2c"
    Config = A2CConfig
    actions = ("discrete", "continuous", "multi_discrete")
    learns_from = "latest_play"

    config: A2CConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape(), squashed=True)
        self.value = Value(self.layout, self.config.critic_shape())

    def phases(self) -> list[Phase]:
        rates = {self.actor: self.config.learning_rate, self.value: self.config.critic_rate}
        return [Phase([Update(self.losses, rates)])]

    def losses(self, batch: Batch) -> Losses:
        weights, losses = advantages_of(batch, self.value(batch.both)[0], self.config.trace)
        policy = self.actor(batch.now)
        entropy = batch.mean(entropy_of(policy))
        loss = cloning_loss(policy, batch, weights) - self.config.entropy * entropy
        return losses | {"actor_loss": loss, "entropy": entropy}
