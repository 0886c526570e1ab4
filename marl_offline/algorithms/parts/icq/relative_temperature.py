"""`relative_temperature`: α counts in deviations of `target - V(s)`.

That is the actions' effect and the critic's error. A noisy critic then moves the policy less, and
a team's KL bound does not grow with the team.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.parts.icq.outputs import CriticOutputs
from marl_offline.maths.masked import agent_mean

DEVIATION_RATE = 0.02  # how fast the unit follows the batches
LEAST_DEVIATION = 0.6  # of scaled reward; a critic errs more on rare actions than its fit shows


@torch.no_grad()
def track_deviation(
    deviation: Tensor, target: Tensor, outputs: CriticOutputs, valid: Tensor
) -> Tensor:
    """Move each agent's `deviation` towards the batch's, in place, and return their mean."""
    draws = outputs.draws
    state_value = outputs.mixing(draws.mean(outputs.values(draws.actions)[0]))
    size = agent_mean((target - state_value).square(), valid).sqrt().clamp(min=LEAST_DEVIATION)
    return deviation.lerp_(size, DEVIATION_RATE * valid.amax((0, 1))).mean()
