"""Inverse soft Q-learning (IQ-Learn, Garg et al., 2021): values and rewards from demonstrations.

    V(s) = α log Σ_a exp(Q(s, a) / α),      r = Q(s, a) - γ (1 - d) V(s+)
    L_Q  = -mean(r - r² / 4c) + mean(V(s) - γ (1 - d) V(s+))

Logged rewards are never read. In a run that plays, the first r is of the demonstrations only.
Departures: an actor is fitted to softmax(Q / α), so that the critic may be central. For
continuous actions, V is estimated by importance sampling, where the paper has SAC's lower bound.
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import CriticConfig
from marl_offline.algorithms.parts.conservative import uniform_actions, uniform_log_density
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution, choices
from marl_offline.maths.masked import exclude
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.settings import Count, Positive


class InverseSoftQConfig(CriticConfig):
    temperature: Positive = 0.1
    """α. With c, it sets the scale of the rewards."""
    leeway: Positive = 0.5
    """c. A smaller value holds the rewards of demonstrated steps nearer to 0."""
    samples: Count = 4
    """Continuous: actions in a soft value, both from the policy and uniform."""


class InverseSoftQ(Algorithm):
    """Soft Q-values under which the demonstrations are optimal, and the rewards they imply."""

    name = "inverse_soft_q"
    Config = InverseSoftQConfig
    learns_from = "demonstrations"

    config: InverseSoftQConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.critic = Critic(self.layout, self.config.critic_shape())

    def phases(self) -> list[Phase]:
        rates: dict[nn.Module, float] = {
            self.actor: self.config.learning_rate,
            self.critic: self.config.critic_rate,
        }
        return [Phase([Update(self.losses, rates)])]

    @torch.no_grad()
    def candidates(self, steps: Steps, policy: Distribution, logged: bool) -> tuple[Tensor, Tensor]:
        """Actions, and the log weights that make a sum over them one over the action space.

        With the logged action among the samples, no Q can rise above V without bound.
        """
        if self.layout.discrete:
            legal = rearrange(steps.legal, "... choice -> choice ...")
            log_weights = exclude(torch.zeros_like(legal, dtype=torch.float32), legal)
            return choices(steps.legal), log_weights
        count = self.config.samples
        drawn = [policy.sample(count)[0], uniform_actions(steps, count)]
        actions = torch.cat(drawn + [steps.actions[None]] * logged)
        log_density = torch.logaddexp(policy.log_prob(actions), uniform_log_density(steps))
        return actions, -log_density - math.log(count)

    def scores(
        self, values: ActionValues, policy: Distribution, logged: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Candidate actions, with the terms whose log-sum-exp is V / α."""
        actions, log_weights = self.candidates(values.steps, policy, logged)
        return actions, values(actions)[0] / self.config.temperature + log_weights

    def later_value(self, batch: Batch) -> Tensor:
        """`γ (1 - d) V(s+)`."""
        scores = self.scores(self.critic(batch.next), self.actor(batch.next))[1]
        value = self.config.temperature * scores.logsumexp(0)
        return batch.discount * batch.stand_in(value, batch.next.present)

    def rewards(self, batch: Batch) -> Tensor:
        """The recovered rewards of the logged steps, or 0 where no successor is stored."""
        return (self.critic(batch.now).logged[0] - self.later_value(batch)) * batch.has_target

    def losses(self, batch: Batch) -> Losses:
        config, values, policy = self.config, self.critic(batch.now), self.actor(batch.now)
        actions, scores = self.scores(values, policy, logged=True)
        value, later = config.temperature * scores.logsumexp(0), self.later_value(batch)
        rewards = values.logged[0] - later
        gain = batch.mean(rewards, self.sampler.demonstrated(batch))
        size = batch.mean(rewards.square(), batch.has_target) / (4 * config.leeway)
        likelihood = (scores.detach().softmax(0) * policy.log_prob(actions)).sum(0)
        return {
            "critic_loss": batch.mean(value - later) + size - gain,
            "actor_loss": -batch.mean(likelihood),
            "recovered_reward": gain,
        }
