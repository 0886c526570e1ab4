"""`relative_temperature`: α counts in the critic's error, so that a noisy one moves π less.

With `cross_check`, two critics measure that error. A lone critic cannot tell it from the task's
noise or the actions' effect, and takes all of `target - V(s)`.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.parts.icq.outputs import CriticOutputs
from marl_offline.maths.masked import agent_mean

DEVIATION_RATE = 0.02  # how fast the unit follows the batches
LEAST_DEVIATION = 0.6  # of scaled reward; a critic errs more on rare actions than its fit shows


def follow(statistic: Tensor, measured: Tensor, valid: Tensor) -> Tensor:
    """Move each agent's `statistic` towards the batch's, in place, and return their mean."""
    return statistic.lerp_(measured, DEVIATION_RATE * valid.amax((0, 1))).mean()


@torch.no_grad()
def track_deviation(
    deviation: Tensor, target: Tensor, outputs: CriticOutputs, valid: Tensor
) -> Tensor:
    """For a lone critic."""
    draws = outputs.draws
    state_value = outputs.mixing(draws.mean(outputs.values(draws.actions)))
    size = agent_mean((target - state_value)[0].square(), valid).sqrt().clamp(min=LEAST_DEVIATION)
    return follow(deviation, size, valid)
