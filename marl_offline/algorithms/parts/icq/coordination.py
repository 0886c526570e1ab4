"""`coordinate`: how an action suits the teammates', which per-agent values and clones both miss.

With a_-i the choices of the teammates' policies, and only where the data holds those choices,

    ICQ's exponent of a_i gains  shrink(interaction_q(a_i, a_-i) / α)
    ρ_i(a_i) = 0  if  μ(a_-i | a_i) < LEAST_RATIO μ(a_-i)
"""

import math
from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.parts.icq.outputs import DRAWN, CriticOutputs, Teammates
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution
from marl_offline.maths.masked import exclude
from marl_offline.maths.weights import log_partition
from marl_offline.networks.joint_critic import JointCritic
from marl_offline.networks.specs import NetworkSpec, TeamSpec

SHRINKAGE = 0.25  # temperatures off an interaction, so that a needless agent still does what helps
LEAST_CHANCE = 0.01
LEAST_FAMILIARITY = 0.5  # below it, the teammates' choices do not go with each other in the data
LEAST_RATIO = 0.2  # milder links between actions mostly show which behaviour was playing
MOST_RATIO = 100  # nothing bounds the estimate for an action that is never logged


class Coordination(nn.Module):
    """Two functions of an agent's action and its teammates'. Both are 0 if agents are independent.

    The interaction Q is the part of the team's value that a sum of per-agent values leaves out.
    The log-ratio is `log μ(a_-i | a_i) / Π μ_j(a_j)`: how much the data favours these together.
    """

    def __init__(self, layout: TeamSpec, shape: NetworkSpec) -> None:
        super().__init__()
        shape = replace(shape, layer_norm=False, length_layer=False)
        interaction_q = JointCritic(layout, shape, reads_state=False, with_value=True)
        log_ratio = JointCritic(layout, shape, reads_state=False)
        self.add_module("surplus", interaction_q)  # their names in checkpoints
        self.add_module("company", log_ratio)

    def forward(self, steps: Steps, choices: Tensor, behaviour: Distribution) -> Teammates:
        interaction_q, log_ratio = self.children()
        facing, each = replace(steps, actions=choices), behaviour.log_prob(choices) * steps.acted
        log_chance = each.sum(-1, keepdim=True) - each
        return Teammates(interaction_q(facing), log_ratio(facing), log_chance)

    def losses(self, batch: Batch, td_errors: Tensor, behaviour: Distribution) -> Losses:
        """The log-ratio is a logistic classifier of logged teammates against independent draws."""
        now, (interaction_q, log_ratio) = batch.now, self.children()
        values, ratios = interaction_q(now), log_ratio(now)
        interaction, together = values.logged[0], ratios.logged[0]
        if values.state_value is not None:  # a duelling head, so unlogged actions get V(a_-i) too
            draws = behaviour.draws()
            listed = values(draws.actions)[0] * draws.log_shares.detach().exp()
            interaction = interaction - listed.sum(0) + values.state_value[0]
        drawn = behaviour.sample(1)[0][0].detach()
        apart = log_ratio(replace(now, actions=drawn))(now.actions)[0]
        return {
            "surplus_loss": batch.mean((interaction - td_errors.detach()).square()),
            "company_loss": batch.mean(F.softplus(-together) + F.softplus(apart)),
        }


def coordinated(exponents: Tensor, outputs: CriticOutputs, alpha: Tensor, cap: float) -> Tensor:
    """A table of ICQ's exponents, up to `cap`, given the teammates' choices."""
    teammates = outputs.teammates
    assert teammates is not None
    gain, kept = adjustments(
        outputs.advantages(teammates.interaction_q) / alpha,
        outputs.table(teammates.log_ratio),
        outputs.draws.log_shares,
        teammates.log_chance,
    )
    return exclude((exponents + gain).clamp(max=cap), kept)


def adjustments(
    interaction: Tensor, log_ratio: Tensor, log_shares: Tensor, log_chance: Tensor
) -> tuple[Tensor, Tensor]:
    """What to add to the exponents of the logged action and each draw, and which to keep."""
    log_ratio = log_ratio.clamp(max=math.log(MOST_RATIO))
    familiarity = log_partition(log_ratio[DRAWN], log_shares)  # log μ(a_-i) / Π μ_j(a_j)
    log_together = log_chance + familiarity  # log μ(a_-i)
    known = (familiarity > math.log(LEAST_FAMILIARITY)) & (log_together > math.log(LEAST_CHANCE))
    rare = log_ratio - familiarity < math.log(LEAST_RATIO)
    return F.softshrink(interaction, SHRINKAGE) * known, ~(known & rare)
