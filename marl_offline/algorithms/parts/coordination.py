"""What per-agent values and per-agent clones both miss: how an action suits the teammates'.

With a_-i the choices of the teammates' policies, and only where the data holds those choices,

    ICQ's exponent of a_i gains  shrink(surplus(a_i, a_-i) / α)
    ρ_i(a_i) = 0  if  μ(a_-i | a_i) < LEAST_COMPANY μ(a_-i)
"""

import math
from dataclasses import dataclass, replace

from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.algorithms.base import Losses
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution
from marl_offline.maths.weights import log_partition
from marl_offline.networks.critics import ActionValues
from marl_offline.networks.joint_critic import JointCritic
from marl_offline.networks.specs import NetworkSpec, TeamSpec

DOUBT = 0.25  # temperatures taken off a surplus, so that a needless agent still does what helps
LEAST_CHANCE = 0.01
LEAST_FAMILIARITY = 0.5  # below it, the teammates' choices do not go with each other in the data
LEAST_COMPANY = 0.2  # milder links between actions mostly show which behaviour was playing
MOST_COMPANY = 100  # nothing bounds the estimate for an action that is never logged


@dataclass(frozen=True)
class Teammates:
    """What the others' current choices mean for each agent's action. See `Coordination`."""

    surplus: ActionValues
    company: ActionValues
    log_chance: Tensor  # log Π μ_j of those choices, over the teammates j


class Coordination(nn.Module):
    """Two functions of an agent's action and its teammates'. Both are 0 if agents are independent.

    `surplus` is the part of the team's value that a sum of per-agent values leaves out.
    `company` is `log μ(a_-i | a_i) / Π μ_j(a_j)`: how much the data favours these actions together.
    """

    def __init__(self, layout: TeamSpec, shape: NetworkSpec) -> None:
        super().__init__()
        self.surplus = JointCritic(layout, shape, reads_state=False, with_value=True)
        self.company = JointCritic(layout, shape, reads_state=False)

    def forward(self, steps: Steps, choices: Tensor, behaviour: Distribution) -> Teammates:
        facing, each = replace(steps, actions=choices), behaviour.log_prob(choices) * steps.acted
        log_chance = each.sum(-1, keepdim=True) - each
        return Teammates(self.surplus(facing), self.company(facing), log_chance)

    def losses(self, batch: Batch, td_errors: Tensor, behaviour: Distribution) -> Losses:
        """`company` is a logistic classifier of logged teammates against independent draws."""
        now = batch.now
        values, company = self.surplus(now), self.company(now)
        surplus, together = values.logged[0], company.logged[0]
        if values.state_value is not None:  # a duelling head, so unlogged actions get V(a_-i) too
            draws = behaviour.draws()
            listed = values(draws.actions)[0] * draws.log_shares.detach().exp()
            surplus = surplus - listed.sum(0) + values.state_value[0]
        drawn = behaviour.sample(1)[0][0].detach()
        apart = self.company(replace(now, actions=drawn))(now.actions)[0]
        return {
            "surplus_loss": batch.mean((surplus - td_errors.detach()).square()),
            "company_loss": batch.mean(F.softplus(-together) + F.softplus(apart)),
        }


def adjustments(
    surplus: Tensor, company: Tensor, log_shares: Tensor, log_chance: Tensor
) -> tuple[Tensor, Tensor]:
    """What to add to the exponents of the logged action and each draw, and which to keep."""
    company = company.clamp(max=math.log(MOST_COMPANY))
    familiarity = log_partition(company[1:], log_shares)  # log μ(a_-i) / Π μ_j(a_j), by the draws
    log_together = log_chance + familiarity  # log μ(a_-i)
    known = (familiarity > math.log(LEAST_FAMILIARITY)) & (log_together > math.log(LEAST_CHANCE))
    rare = company - familiarity < math.log(LEAST_COMPANY)
    return F.softshrink(surplus, DOUBT) * known, ~(known & rare)
