"""ComaDICE: stationary distribution correction for a team (ICLR 2025).

    e   = r + γ M(ν(s+)) - M(ν(s))           M is a linear mixer
    L_ν = α f*(e / α) - e                    f is the soft χ² divergence
    L_Q = (M(q(s, a)) - r - γ M(ν(s+)))²
    L_π = -w log π_i(a_i | h_i),             w = f'⁻¹((M(q) - M(ν)) / α)

So w is the ratio of the best policy's visits to the logged ones. The paper has (1 - γ) M(ν(s_0))
in place of -e. Logs are not discounted, so we take the starts s_0 that make w = 1 possible: each
logged state's visits less γ times its arrivals. Their term sums to that of -e, plus a constant.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from marl_offline.algorithms.base import Losses, Phase, Update
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.team_q import MixerConfig, TeamQ
from marl_offline.data.batching.batch import Batch
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import Positive


class ComaDICEConfig(MixerConfig):
    temperature: Positive = 0.3
    """α, the weight of the divergence, in units of scaled reward. A large value is cloning."""


class ComaDICE(TeamQ):
    """Clones each step by how much more often the best team would take it than the logs did."""

    name = "comadice"
    Config = ComaDICEConfig

    config: ComaDICEConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.build_critic(self.configured("linear"))
        self.value = Value(self.layout, self.config.critic_shape())

    def phases(self) -> list[Phase]:
        rates = {self.actor: self.config.learning_rate, self.value: self.config.critic_rate}
        return [Phase([Update(self.losses, rates | self.critic_rates)])]

    def losses(self, batch: Batch) -> Losses:
        alpha, values = self.config.temperature, self.together(batch.now)
        both = self.mixer(batch.both)(self.value(batch.both)[0])
        now, ahead = both[:, :-1], both[:, 1:]
        error = batch.target(ahead) - now
        dual = alpha * conjugate(error / alpha) - error
        weights = F.elu((values.logged[0] - now) / alpha) + 1
        return self.q.losses(batch, values, ahead.detach()) | {
            "dual_loss": batch.mean(dual),
            "actor_loss": cloning_loss(self.actor(batch.now), batch, weights),
            "weight": batch.mean(weights),
        }


def conjugate(y: Tensor) -> Tensor:
    """f*, whose slope is f'⁻¹ = elu + 1."""
    return F.elu(y) + torch.relu(y).square() / 2
