"""What MADDPG+CQL, OMAR and continuous CFCQL share: an actor on conservative twin critics.

    L_Q = Σ_k (Q_k(s, a) - r - γ min Q'(s+, π'(h+)))² + w (LSE_u Q_k(s, u) - Q_k(s, a))
    L_π = -Q(s, π(h_i), a_-i) + 0.001 π²

Continuous actions estimate the LSE from proposals. Discrete ones, our adaptation, sum over one
agent's legal actions, take the exact expectation in L_π and shrink the logits in place of π.
Their L_π also has an entropy bonus, so π = softmax Q. Its likeliest action is still the best, and
where it has to sample, the penalty has made that softmax resemble the behaviour.
"""

from contextlib import nullcontext
from typing import ClassVar, Literal

import torch
from torch import Tensor

from marl_offline.algorithms.base import Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.cloning import output_size
from marl_offline.algorithms.parts.conservative import legal_table, penalty_losses, proposals
from marl_offline.algorithms.parts.td3 import intended
from marl_offline.algorithms.parts.team_q import Form, TeamQ
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues
from marl_offline.networks.layers import first_member
from marl_offline.settings import Count, NonNegative, Positive

OUTPUT_DECAY = 1e-3


class ConservativeDDPGConfig(ReturnsConfig):
    penalty: NonNegative | Literal["horizon"] = "horizon"
    """w, the weight of the conservative penalty. A large value is cloning. `horizon` is 1, times
    the root of the [stretch](algorithms.md#long-episodes) for continuous actions."""
    samples: Count = 4
    """Continuous actions drawn from each of the penalty's three proposals. The authors draw 10."""
    proposal_noise: Positive = 0.2
    """The deviation of the continuous proposals around the policy's actions."""


class ConservativeDDPG(TeamQ):
    """Subclasses call `build_actor_and_critics`, and may change the penalty or policy cost."""

    config: ConservativeDDPGConfig
    follows_first_critic: ClassVar[bool] = True  # otherwise the actor follows the lower one

    def build_actor_and_critics(self, form: Form) -> None:
        self.actor = Actor(self.layout, self.config.shape(), std=self.config.proposal_noise)
        self.target_actor = self.target_of(self.actor)
        self.build_critic(form, ensemble=2)

    @property
    def penalty(self) -> float:
        """A continuous actor climbs the critic's errors, which add up along the horizon."""
        if self.config.penalty != "horizon":
            return self.config.penalty
        return 1.0 if self.layout.discrete else self.sampler.windows.stretch**0.5

    def phases(self) -> list[Phase]:
        if self.layout.discrete:
            return self.one_update(self.discrete_losses, self.actor)
        actor = Update(self.actor_losses, {self.actor: self.config.learning_rate})
        return [Phase([Update(self.critic_losses, self.critic_rates), actor])]

    def discrete_losses(self, batch: Batch) -> Losses:
        """One table of values serves the critics and the actor."""
        values, members = self.alone(batch.now), 1 if self.follows_first_critic else 2
        fixed = ActionValues(lambda actions: values(actions)[:members].detach(), batch.now)
        losses = self._fit(batch, values, legal_table(values).logsumexp(1))
        return losses | self._improve(batch, fixed)

    def critic_losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            policies = self.actor(batch.now), self.actor(batch.next)
        actions, log_densities = proposals(batch, *policies, self.config.samples)
        values = self.penalised(batch.now)
        return self._fit(batch, values, (values(actions) - log_densities).logsumexp(1))

    def actor_losses(self, batch: Batch) -> Losses:
        with first_member(self.critic) if self.follows_first_critic else nullcontext():
            return self._improve(batch, self.alone(batch.now))

    def penalised(self, steps: Steps) -> ActionValues:
        """How the continuous penalty values its proposals."""
        return self.alone(steps)

    def policy_cost(self, policy: Distribution, values: ActionValues) -> Tensor:
        """What the actor minimises at each step."""
        return -values.expected(intended(policy), 1.0 if self.layout.discrete else None)

    def _fit(self, batch: Batch, values: ActionValues, soft_max: Tensor) -> Losses:
        with torch.no_grad():
            next_actions = self.target_actor(batch.next).mode
            next_value = self.together(batch.next, target=True)(next_actions).amin(0)
        gap = soft_max - values.logged
        losses = self.q.losses(batch, values, next_value)
        return losses | penalty_losses(batch, gap, self.penalty * gap)

    def _improve(self, batch: Batch, values: ActionValues) -> Losses:
        policy = self.actor(batch.now)
        cost = self.policy_cost(policy, values) + OUTPUT_DECAY * output_size(policy)
        return {"actor_loss": batch.mean(cost)}
