"""What per-agent values and per-agent clones both miss: how an action suits the teammates'."""

import math
from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.algorithms.base import Losses
from marl_offline.data.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution
from marl_offline.maths.masked import masked_mean
from marl_offline.maths.weights import log_partition
from marl_offline.networks.critics import ActionValues
from marl_offline.networks.joint_critic import JointCritic
from marl_offline.networks.layout import Layout, Shape

# How often an agent expects its teammates to follow their policies, and not the behaviour, under
# which the surplus averages 0. At 1, nobody has a reason to do what the others already cover.
RELIANCE = 0.875
LEAST_COMPANY = 0.2  # milder links between actions mostly show which behaviour was playing
MOST_COMPANY = 100  # nothing bounds the estimate for an action that is never logged


def keeps_company(company: Tensor, log_shares: Tensor) -> Tensor:
    """Whether μ(a_i | a_-i) / μ(a_i) is high enough, for the logged action and then each draw.

    If the data hardly has the teammates' choices at all, it says nothing against any action.
    """
    company = company.clamp(max=math.log(MOST_COMPANY))
    familiarity = log_partition(company[1:], log_shares)  # log μ(a_-i) / Π μ_j(a_j)
    return (company - familiarity > math.log(LEAST_COMPANY)) | (familiarity < math.log(0.5))


class Coordination(nn.Module):
    """Two functions of an agent's action and its teammates'. Both are 0 if agents are independent.

    `surplus` is the part of the team's value that a sum of per-agent values leaves out.
    `company` is `log μ(a_-i | a_i) / Π μ_j(a_j)`: how much the data favours these actions together.
    """

    def __init__(self, layout: Layout, shape: Shape) -> None:
        super().__init__()
        self.surplus = JointCritic(layout, shape, reads_state=False)
        self.company = JointCritic(layout, shape, reads_state=False)

    def forward(self, steps: Steps, teammates: Tensor) -> tuple[ActionValues, ActionValues]:
        """Both, for each agent's own action, while the others take their parts of `teammates`."""
        facing = replace(steps, actions=teammates)
        return self.surplus(facing), self.company(facing)

    def losses(self, batch: Batch, td_errors: Tensor, behaviour: Distribution) -> Losses:
        """`company` is the logit that tells logged teammates from independently drawn ones."""
        now = batch.now
        surplus, together = (values.logged[0] for values in self(now, now.actions))
        drawn = behaviour.sample(1)[0][0].detach()
        apart = self.company(replace(now, actions=drawn))(now.actions)[0]
        return {
            "surplus_loss": masked_mean((surplus - td_errors.detach()).square(), batch.has_target),
            "company_loss": masked_mean(F.softplus(-together) + F.softplus(apart), batch.valid),
        }
