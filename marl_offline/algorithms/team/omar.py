"""Offline multi-agent RL with actor rectification (Pan et al., 2022).

Each agent has conservative twin critics of its own action. A gradient can leave the actor at a
poor local maximum of Q, so it also imitates the best action that a search finds:

    L_π = -(1 - c) Q_1(o, π(o)) + c (π(o) - a*)² + 0.001 π²

The search is the authors' for particle tasks. Discrete actions, our adaptation, need no search,
and imitate softmax Q by cross-entropy.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.parts.cloning import mean_distance
from marl_offline.algorithms.parts.conservative import legal_table
from marl_offline.algorithms.parts.conservative_ddpg import ConservativeDDPG, ConservativeDDPGConfig
from marl_offline.maths.distributions import Categorical, Distribution
from marl_offline.networks.critics import ActionValues
from marl_offline.networks.selectors import best_action
from marl_offline.settings import Count, Fraction, Positive

FIRST_DEVIATION = 2.0


class OMARConfig(ConservativeDDPGConfig):
    max_gradient_norm: Positive | None = 0.5  # the authors'

    coefficient: Fraction = 0.7
    """c, the weight of imitating the search against following the critic's gradient."""
    search_rounds: Count = 3
    """Continuous: rounds of the search."""
    candidates: Count = 10
    """Continuous: actions drawn in each round."""


class OMAR(ConservativeDDPG):
    """Conservative actor-critics whose actors also imitate the best action of a search."""

    name = "omar"
    Config = OMARConfig

    config: OMARConfig

    def build(self) -> None:
        self.build_actor_and_critics("none")

    def policy_cost(self, policy: Distribution, values: ActionValues) -> Tensor:
        if isinstance(policy, Categorical):
            imitation = -(legal_table(values)[0].softmax(0) * policy.draws().log_probs).sum(0)
        else:
            imitation = mean_distance(policy, self.search(values, policy.mode))
        return torch.lerp(super().policy_cost(policy, values), imitation, self.config.coefficient)

    @torch.no_grad()
    def search(self, values: ActionValues, own: Tensor) -> Tensor:
        """The best by Q_1 of `own` and the last round's candidates."""
        mean, deviation = torch.zeros_like(own), torch.full_like(own, FIRST_DEVIATION)
        for _ in range(self.config.search_rounds):
            noise = torch.randn(self.config.candidates, *own.shape, device=own.device)
            candidates = (mean + deviation * noise).clamp(-1, 1) * values.steps.legal
            scores = values(candidates)[0]
            mean = (scores.softmax(0)[..., None] * candidates).sum(0)
            deviation = (candidates - mean).square().mean(0).sqrt()
        return best_action(torch.cat([own[None], candidates]), torch.cat([values(own)[:1], scores]))
