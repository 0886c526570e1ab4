"""Counterfactual conservative Q-learning (Shao et al., 2023).

CQL's penalty varies one agent at a time, so that it does not grow with the joint action space:

    P = Σ_i λ_i LSE_u Q_tot(s, u, a_-i) - Q_tot(s, a)
    λ = softmax_i τ KL(μ_i ‖ β_i),      μ_i = softmax_u Q_tot(s, u, a_-i)

Discrete actions add `w P` to QMIX. Continuous ones add it to twin critics of the joint action,
with λ = 1/N, and train an actor on the first. Departures: β is cloned during training, not
before it, and the continuous form has no target noise and one critic step for each actor step.
"""

from typing import Literal

import torch
from einops import rearrange
from torch import Tensor

from marl_offline.algorithms.base import Losses, Phase
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.conservative import legal_table, penalty_losses
from marl_offline.algorithms.parts.conservative_ddpg import ConservativeDDPG, ConservativeDDPGConfig
from marl_offline.algorithms.parts.team_q import MixerConfig
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Categorical, Distribution
from marl_offline.maths.divergences import kl
from marl_offline.maths.masked import exclude
from marl_offline.networks.actors import Actor
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import Greedy
from marl_offline.settings import NonNegative


class CFCQLConfig(MixerConfig, ConservativeDDPGConfig):
    penalty: NonNegative | Literal["horizon"] | None = "horizon"  # type: ignore[assignment]
    """w, the weight of the conservative penalty. `horizon` is 5 for discrete actions, and the root
    of the [stretch](algorithms.md#long-episodes) for continuous ones. `null` is 5 or 1."""
    focus: NonNegative = 0.0
    """Discrete: τ, which moves the penalty to the agents that stray furthest from the data."""


class CFCQL(ConservativeDDPG):
    """CQL's penalty on one agent's action at a time."""

    name = "cfcql"
    Config = CFCQLConfig

    config: CFCQLConfig

    def build(self) -> None:
        if not self.layout.discrete:
            self.build_actor_and_critics(self.configured("joint"))
            return
        form = self.configured("qmix")
        self.build_critic(form, acts=True)
        focused = self.config.focus and form != "none"
        self.behaviour = Actor(self.layout, self.config.shape()) if focused else None

    @property
    def penalty(self) -> float:
        if self.layout.discrete and self.config.penalty in (None, "horizon"):
            return 5.0
        return 1.0 if self.config.penalty is None else super().penalty

    def deployed(self) -> Deployable:
        return Greedy(self.layout, self.q.local) if self.layout.discrete else self.actor

    def phases(self) -> list[Phase]:
        if not self.layout.discrete:
            return super().phases()
        return self.one_update(self.discrete_losses, self.behaviour)

    def discrete_losses(self, batch: Batch) -> Losses:
        values = self.alone(batch.now)
        table = legal_table(values)
        gap, losses = table.logsumexp(1) - values.logged, self.double_q_losses(batch, values)
        if self.behaviour is not None:
            behaviour = self.behaviour(batch.now)
            gap = gap * self.emphasis(batch, table[0], behaviour)
            losses["behaviour_loss"] = cloning_loss(behaviour, batch)
        return losses | penalty_losses(batch, gap, self.penalty * gap)

    @torch.no_grad()
    def emphasis(self, batch: Batch, table: Tensor, behaviour: Distribution) -> Tensor:
        """λ times the number of agents that act, since losses average over agents."""
        logits = rearrange(table, "choice ... -> ... choice")
        strays = kl(Categorical(logits, batch.now.legal), behaviour)
        shares = exclude(self.config.focus * strays, batch.valid > 0).softmax(-1)
        return shares * batch.valid.sum(-1, keepdim=True)
