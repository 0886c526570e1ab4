"""QMIX with batch-constrained actions (BCQ-MA in Yang et al., 2021), as OG-MARL has it.

    L_Q = (Q_tot(s, a) - r - γ Q'_tot(s+, b))²
    b_i = argmax Q_i(h_i+, ·) over the actions with β_i(a) ≥ threshold · max β_i

β_i clones agent i's behaviour. Acting uses the same filter, which OG-MARL's code omits.
"""

from marl_offline.algorithms.base import Losses, Phase
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.team_q import MixerConfig, TeamQ
from marl_offline.data.batching.batch import Batch
from marl_offline.networks.actors import Actor
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import Greedy
from marl_offline.settings import Fraction


class QMIXBCQConfig(MixerConfig):
    threshold: Fraction = 0.4
    """Allow actions at least this share as likely as the likeliest. 0 is QMIX, and 1 cloning."""


class QMIXBCQ(TeamQ):
    """QMIX over the actions that a cloned behaviour finds plausible."""

    name = "qmix_bcq"
    Config = QMIXBCQConfig
    actions = ("discrete",)
    refusal = "It takes a maximum over each agent's actions. Use bcq, maddpg_cql or cfcql."

    config: QMIXBCQConfig

    def build(self) -> None:
        self.build_critic(self.configured("qmix"), acts=True)
        self.behaviour = Actor(self.layout, self.config.shape()) if self.config.threshold else None

    def deployed(self) -> Deployable:
        return Greedy(self.layout, self.q.local, self.behaviour, self.config.threshold)

    def phases(self) -> list[Phase]:
        return self.one_update(self.losses, self.behaviour)

    def losses(self, batch: Batch) -> Losses:
        values = self.together(batch.now)
        losses = self.double_q_losses(batch, values, self.behaviour, self.config.threshold)
        if self.behaviour is not None:
            losses["behaviour_loss"] = cloning_loss(self.behaviour(batch.now), batch)
        return losses
