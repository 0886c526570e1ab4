"""QMIX with CQL's penalty on joint actions, as OG-MARL has it (Formanek et al., 2024).

    L = (Q_tot(s, a) - r - γ Q'_tot(s+, b))² + w (LSE_{u in U} Q_tot(s, u) - Q_tot(s, a))

b_i maximises Q_i. U is the logged joint action and some uniform ones, which here are all legal.
"""

import torch

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.online.dqn import DQN
from marl_offline.algorithms.parts.conservative import penalty_losses, uniform_actions
from marl_offline.algorithms.parts.team_q import MixerConfig
from marl_offline.data.batching.batch import Batch
from marl_offline.settings import Count, NonNegative


class QMIXCQLConfig(MixerConfig):
    penalty: NonNegative = 1.0
    """w, the weight of the conservative penalty. 0 is QMIX, and a large value is cloning."""
    samples: Count = 20
    """Uniform joint actions in the penalty."""


class QMIXCQL(DQN):
    """QMIX with CQL's penalty on sampled joint actions."""

    name = "qmix_cql"
    Config = QMIXCQLConfig
    refusal = "It takes a maximum over each agent's actions. Use maddpg_cql or cfcql."
    learns_from = "logs"

    config: QMIXCQLConfig

    def losses(self, batch: Batch) -> Losses:
        values = self.together(batch.now)
        sampled = values(uniform_actions(batch.now, self.config.samples))
        gap = torch.cat([sampled, values.logged[:, None]], 1).logsumexp(1) - values.logged
        losses = self.double_q_losses(batch, values)
        return losses | penalty_losses(batch, gap, self.config.penalty * gap)
