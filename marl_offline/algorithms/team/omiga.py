"""OMIGA: implicit global-to-local value regularisation (Wang et al., 2023).

    L_Q = (Σ w_i Q_i + b - r - γ (Σ w'_i V'_i(s+) + b'))²
    z_i = w'_i (Q'_i - V_i) / α
    L_V = exp(z_i) - z_i,      L_π = -exp(z_i) log π_i(a_i | h_i)

So V_i = (α / w_i) log E exp(w_i Q_i / α) over the data, and no unlogged action is valued. As in
the authors' code, z is clipped, and L_V is divided by the batch's largest exp(z). Departures:
the w_i sum to 1, and a clipped z keeps its gradient, without which V would run away from it.
"""

import torch

from marl_offline.algorithms.base import Losses, Phase, Update
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.team_q import MixerConfig, TeamQ
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.masked import BATCH_AND_TIME, exclude
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import Positive


class OMIGAConfig(MixerConfig):
    max_gradient_norm: Positive | None = 1.0  # the authors'

    temperature: Positive = 0.3
    """α, in units of scaled reward. A large value is cloning."""
    max_exponent: Positive = 10.0
    """The bound on z, and so on the logarithm of a step's weight."""


class OMIGA(TeamQ):
    """In-sample soft values for each agent under a linear mixer, then weighted cloning."""

    name = "omiga"
    Config = OMIGAConfig

    config: OMIGAConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.build_critic(self.configured("linear"))
        self.value = Value(self.layout, self.config.critic_shape())
        self.target_value = self.target_of(self.value)

    def phases(self) -> list[Phase]:
        rates = {self.actor: self.config.learning_rate, self.value: self.config.critic_rate}
        return [Phase([Update(self.losses, rates | self.critic_rates)])]

    def losses(self, batch: Batch) -> Losses:
        config, now = self.config, batch.now
        with torch.no_grad():
            next_value = self.target_mixer(batch.next)(self.target_value(batch.next)[0])
            logged, credit = self.q.target(now).logged[0], self.target_mixer(now).credit
        exponents = credit * (logged - self.value(now)[0]) / config.temperature
        clipped = exponents.detach().clamp(-config.max_exponent, config.max_exponent)
        largest = exclude(clipped, batch.valid > 0).amax(BATCH_AND_TIME, keepdim=True).clamp(min=-1)
        weights = clipped.exp()
        errors = weights * (1 + exponents - exponents.detach()) - exponents  # exp(z) - z
        return self.q.losses(batch, self.together(now), next_value) | {
            "value_loss": batch.mean(errors * (-largest).exp()),
            "actor_loss": cloning_loss(self.actor(now), batch, weights),
        }
