"""`expected_target` and `expected_policy`: average over all that a clone of μ might have logged.

    in the target:  Σ_i w'_i Σ_a μ_i(a) ρ_i(a) Q'_i(a) + b'   for   ρ Q'_tot
    in L_π:         Σ_a μ_i(a) ρ_i(a) log π_i(a | h_i)        for   ρ_i log π_i(a_i | h_i)

`exponents` is a table of log ρ_i, up to Z.
"""

import math

import torch
from torch import Tensor

from marl_offline.algorithms.parts.icq.outputs import DRAWN, CriticOutputs
from marl_offline.maths.distributions import Distribution, Draws
from marl_offline.maths.masked import exclude

LEAST_SUPPORT = 1e-3  # of the likeliest action's probability


@torch.no_grad()
def improved_policy(exponents: Tensor, draws: Draws) -> Tensor:
    """π* = μ ρ_i of each draw. A clone never quite reaches 0 for what was not logged."""
    supported = draws.log_shares > draws.log_shares.amax(0) + math.log(LEAST_SUPPORT)
    return exclude(draws.log_shares + exponents[DRAWN], supported).softmax(0)


def expected_value(shares: Tensor, outputs: CriticOutputs) -> Tensor:
    """Each critic's value of the team, if agents take the draws with these `shares`."""
    return outputs.mixing((shares * outputs.values(outputs.draws.actions)).sum(1))


def expected_log_prob(exponents: Tensor, draws: Draws, policy: Distribution) -> Tensor:
    return (improved_policy(exponents, draws) * policy.log_prob(draws.actions)).sum(0)
