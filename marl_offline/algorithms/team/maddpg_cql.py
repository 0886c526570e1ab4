"""MADDPG with CQL's penalty, as OG-MARL has it (Formanek et al., 2024).

    L_Q = TD + w (LSE_u [Q_k(s, u) - log ρ(u_i)] - Q_k(s, a))
    L_π = -min_k Q_k(s, π(h_i), a_-i) + 0.001 π²

Each agent's twin critics read the state and the joint action, and u is a proposed joint action.
Discrete actions, our adaptation, vary one agent's action at a time, as CFCQL does.
"""

from typing import Literal

from marl_offline.algorithms.parts.conservative_ddpg import ConservativeDDPG, ConservativeDDPGConfig
from marl_offline.data.batching.batch import Steps
from marl_offline.networks.critics import ActionValues


class MADDPGCQLConfig(ConservativeDDPGConfig):
    critic: Literal["local", "state"] = "state"
    """With `state`, critics read the joint action too. `local` gives independent learners."""


class MADDPGCQL(ConservativeDDPG):
    """Each agent's actor follows conservative twin critics of the joint action."""

    name = "maddpg_cql"
    Config = MADDPGCQLConfig
    follows_first_critic = False

    config: MADDPGCQLConfig

    def build(self) -> None:
        self.build_actor_and_critics("joint" if self.config.critic == "state" else "none")

    def penalised(self, steps: Steps) -> ActionValues:
        return self.together(steps)
