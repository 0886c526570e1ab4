"""B3C: behaviour cloning with critic clipping (AAMAS 2026).

    L_Q = (Q_tot(s, a) - r - γ min(Q'_tot(s+, π(h+)), c R_max))²
    L_π = -α Q_tot(s, π(h)) / mean |Q_tot| + mean over dimensions of (π(h) - a)²

The mixer has QMIX's shape, but its weights may be negative. The ceiling stops the values from
running away, so α can be large. Our rewards are scaled and centred, so R_max is the highest
discounted return that followed any logged step. Discrete actions, our adaptation, take each agent's
exact expectation beside its teammates' likeliest actions.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.base import Losses, Phase, Update
from marl_offline.algorithms.parts.cloning import mean_distance
from marl_offline.algorithms.parts.td3 import scale_free
from marl_offline.algorithms.parts.team_q import MixerConfig, TeamQ
from marl_offline.algorithms.parts.whole_data import lambda_returns
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution
from marl_offline.networks.actors import Actor
from marl_offline.settings import NonNegative


class B3CConfig(MixerConfig):
    alpha: NonNegative = 2.5
    """The weight of the value against cloning. 0 is cloning."""
    ceiling: NonNegative = 1.0
    """c, the cap on a target's value, as a multiple of the best logged return."""


class B3C(TeamQ):
    """TD3+BC for a team, with a mixer and a ceiling on its targets."""

    name = "b3c"
    Config = B3CConfig

    config: B3CConfig
    best_return: Tensor

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape(), std=1.0)
        self.build_critic(self.configured("nonmonotonic"))
        returns = lambda_returns(self.sampler, lambda steps: 0 * steps.present, trace=1)
        self.register_buffer("best_return", returns.amax(0))

    def phases(self) -> list[Phase]:
        actor = Update(self.actor_losses, {self.actor: self.config.learning_rate})
        return [Phase([Update(self.critic_losses, self.critic_rates), actor])]

    def critic_losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            next_value = self.together(batch.next, target=True)(self.actor(batch.next).mode)[0]
            if not self.sampler.grows:  # new play may beat the logs
                next_value = next_value.minimum(self.config.ceiling * self.best_return)
        return self.q.losses(batch, self.together(batch.now), next_value)

    def actor_losses(self, batch: Batch) -> Losses:
        policy = self.actor(batch.now)
        value = scale_free(self._value(policy, batch.now).expand_as(batch.valid), batch.valid)
        cloning = mean_distance(policy, batch.now.actions)
        return {"actor_loss": batch.mean(cloning - self.config.alpha * value)}

    def _value(self, policy: Distribution, steps: Steps) -> Tensor:
        """Under a mixer, each agent's action gets the slope of the team's value, once."""
        values, mixing = self.critic(steps), self.mixer(steps)
        chosen = values(policy.mode)[0]
        if not self.layout.discrete:
            return mixing.one_by_one(chosen.detach(), chosen - chosen.detach())
        draws = policy.draws()
        return draws.mean(mixing.one_by_one(chosen[None], values(draws.actions)[0] - chosen))
