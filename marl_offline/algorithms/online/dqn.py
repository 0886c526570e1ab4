"""Double DQN (van Hasselt et al., 2016), for each agent alone or through a mixer.

    L = (Q_tot(s, a) - r - γ Q'_tot(s+, b))²,      b_i = argmax Q_i(h_i+, ·)

With `mixer=qmix` this is QMIX (Rashid et al., 2018), with `vdn` it is VDN, and with `none`
independent Q-learning. Departures: a squared error, and targets that move by Polyak averaging.
"""

from typing import ClassVar

from marl_offline.algorithms.base import Experience, Losses, Phase, Update
from marl_offline.algorithms.parts.team_q import MixerConfig, TeamQ
from marl_offline.data.batching.batch import Batch
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import Greedy


class DQN(TeamQ):
    """Double DQN, for each agent alone or through a mixer."""

    name = "dqn"
    Config = MixerConfig
    actions = ("discrete",)
    refusal = "It takes a maximum over each agent's actions. Use sac_n or a2c."
    learns_from: ClassVar[Experience] = "replay"

    config: MixerConfig

    def build(self) -> None:
        self.build_critic(self.configured("qmix"), acts=True)

    def deployed(self) -> Deployable:
        return Greedy(self.layout, self.q.local)

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, self.critic_rates)])]

    def losses(self, batch: Batch) -> Losses:
        return self.double_q_losses(batch, self.together(batch.now))
