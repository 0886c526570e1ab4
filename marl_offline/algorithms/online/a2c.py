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
from marl_offline.algorithms.parts.q_learning import window_returns
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Distribution, Factored
from marl_offline.maths.masked import agent_mean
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
        mask, values, policy = batch.valid, self.value(batch.both)[0], self.actor(batch.now)
        returns = window_returns(batch, values[:, 1:].detach(), self.config.trace)
        advantage = returns - values[:, :-1]
        centred = (advantage - agent_mean(advantage, mask)).detach() * mask
        weights = centred / (agent_mean(centred.square(), mask).sqrt() + 1e-5)
        entropy = batch.mean(entropy_of(policy))
        return {
            "value_loss": 0.5 * batch.mean(advantage.square(), mask),
            "actor_loss": cloning_loss(policy, batch, weights) - self.config.entropy * entropy,
            "entropy": entropy,
        }
