"""`coordinate`: how an action suits the teammates', which per-agent values and clones both miss.

With a_-i the choices of the teammates' policies, and only where the data holds those choices,

    ICQ's exponent of a_i gains  shrink(interaction_q(a_i, a_-i) / α)
    ρ_i(a_i) = 0  if  μ(a_-i | a_i) < LEAST_RATIO μ(a_-i)

With `cross_check`, the target gains the interaction of the joint action that it counts on.
"""

import math
from dataclasses import replace

from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.parts.icq.outputs import DRAWN, CriticOutputs, Teammates
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Categorical, Distribution, Draws, choice_last
from marl_offline.maths.weights import log_partition
from marl_offline.networks.critics import ActionValues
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

    def __init__(self, layout: TeamSpec, shape: NetworkSpec, critics: int) -> None:
        super().__init__()
        shape = replace(shape, layer_norm=False, length_layer=False)
        interaction_q = JointCritic(layout, shape, critics, reads_state=False, with_value=True)
        log_ratio = JointCritic(layout, shape, reads_state=False)
        self.add_module("surplus", interaction_q)  # their names in checkpoints
        self.add_module("company", log_ratio)

    def forward(self, steps: Steps, choices: Tensor, behaviour: Distribution) -> Teammates:
        interaction_q, log_ratio = self.children()
        facing, each = replace(steps, actions=choices), behaviour.log_prob(choices) * steps.acted
        log_chance = each.sum(-1, keepdim=True) - each
        return Teammates(interaction_q(facing), log_ratio(facing), log_chance)

    def of_improved(self, steps: Steps, shares: Tensor, draws: Draws) -> Tensor:
        """Each critic's interaction Q, of one joint action that is drawn with these `shares`."""
        odds = choice_last(shares)
        chosen = Categorical(odds.log(), odds > 0).sample(1)[0]
        index = chosen.view(*chosen.shape, *[1] * (draws.actions.ndim - chosen.ndim))
        actions = draws.actions.gather(0, index.expand(1, *draws.actions.shape[1:]))[0]
        interaction_q, _ = self.children()
        each = _taken(interaction_q(replace(steps, actions=actions)), draws) * steps.present
        return each.sum(-1, keepdim=True) / steps.present.sum(-1, keepdim=True).clamp(min=1)

    def losses(
        self, batch: Batch, td_errors: Tensor, behaviour: Distribution, weights: Tensor | float
    ) -> Losses:
        """The log-ratio is a logistic classifier of logged teammates against independent draws."""
        now, (interaction_q, log_ratio) = batch.now, self.children()
        interaction, together = (
            _taken(interaction_q(now), behaviour.draws()),
            log_ratio(now).logged[0],
        )
        drawn = behaviour.sample(1)[0][0].detach()
        apart = log_ratio(replace(now, actions=drawn))(now.actions)[0]
        return {
            "surplus_loss": batch.mean(weights * (interaction - td_errors.detach()).square()),
            "company_loss": batch.mean(F.softplus(-together) + F.softplus(apart)),
        }


def _taken(values: ActionValues, draws: Draws) -> Tensor:
    """Discrete actions have a duelling head, so that unlogged ones get V(a_-i) too."""
    if values.state_value is None:
        return values.logged
    usual = (values(draws.actions) * draws.log_shares.detach().exp()).sum(1)
    return values.logged - usual + values.state_value


def coordination_of(outputs: CriticOutputs, alpha: Tensor) -> tuple[Tensor, Tensor]:
    """The `adjustments` for the teammates' choices. All critics must find an interaction."""
    teammates = outputs.teammates
    assert teammates is not None
    found = outputs.advantages(teammates.interaction_q)
    agreed = found.amin(0).clamp(min=0) + found.amax(0).clamp(max=0)
    log_ratio = outputs.tables(teammates.log_ratio)[0]
    return adjustments(agreed / alpha, log_ratio, outputs.draws.log_shares, teammates.log_chance)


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
