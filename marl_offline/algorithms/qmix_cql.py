"""QMIX with CQL's penalty on joint actions, as OG-MARL has it (Formanek et al., 2024).

    L = (Q_tot(s, a) - r - γ Q'_tot(s+, b))² + w (LSE_{u in U} Q_tot(s, u) - Q_tot(s, a))

b_i maximises Q_i. U is the logged joint action and some uniform ones, which here are all legal.
"""

import torch

from marl_offline.algorithms.base import Losses, Phase, Update
from marl_offline.algorithms.parts.conservative import penalty_losses, uniform_actions
from marl_offline.algorithms.parts.team_q import MixerConfig, TeamQ
from marl_offline.data.batch import Batch
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import Greedy
from marl_offline.settings import Count, NonNegative


class QMIXCQLConfig(MixerConfig):
    penalty: NonNegative = 1.0
    """w, the weight of the conservative penalty. 0 is QMIX, and a large value is cloning."""
    samples: Count = 20
    """Uniform joint actions in the penalty."""


class QMIXCQL(TeamQ):
    name = "qmix_cql"
    Config = QMIXCQLConfig
    actions = ("discrete",)
    refusal = "It takes a maximum over each agent's actions. Use maddpg_cql or cfcql."

    def build(self) -> None:
        self.build_critic(self.configured("qmix"), acts=True)

    def deployed(self) -> Deployable:
        return Greedy(self.layout, self.q.local)

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, self.critic_rates)])]

    def losses(self, batch: Batch) -> Losses:
        values = self.together(batch.now)
        sampled = values(uniform_actions(batch.now, self.config.samples))
        gap = torch.cat([sampled, values.logged[:, None]], 1).logsumexp(1) - values.logged
        losses = self.double_q_losses(batch, values)
        return losses | penalty_losses(batch, gap, self.config.penalty * gap)
