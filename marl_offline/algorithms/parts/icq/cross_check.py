"""`cross_check`: two critics learn from different halves of the logs, and check each other.

    A     = min(A_1, A_2)               an advantage counts as far as both find it
    error = RMS (A_1 - A_2) / 2         of their mean; a task's noise leaves it as the logs grow
    skill = cov(A, log μ) / std(log μ)  the part of A that the behaviour's preferences foretell

The target's α counts in `error`, and the policy's in `error + RESPECT × skill`: a skilled
behaviour is likely to know things that both critics miss, such as a team's conventions.
"""

import torch
from torch import Tensor, nn

from marl_offline.algorithms.parts.icq.outputs import DRAWN, CriticOutputs
from marl_offline.algorithms.parts.icq.relative_temperature import follow
from marl_offline.data.batching.batch import Batch
from marl_offline.data.batching.sampling import Sampler
from marl_offline.maths.distributions import Draws
from marl_offline.maths.masked import agent_mean, exclude

LONGEST_BLOCK, LEAST_BLOCKS = 16, 256  # steps in a row are alike, so they go to one half
OTHER_HALF = 0.05  # its weight, so that both critics know what was logged only once
LEAST_ERROR = 0.05  # of the advantages' own size
RESPECT = 4.0
FENCE = 4.0  # mean sizes of an advantage
LEAST_LOG_PROB = -20.0
LEAST_LIKING = 0.1  # a deviation of log μ; below it, the behaviour prefers nothing
TINY = 1e-8


class CrossCheck(nn.Module):
    first: Tensor  # [row, agent]: whether it is in the first critic's half
    skill: Tensor

    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        rows, agents = sampler.rows, len(sampler.agents)
        block = min(max(rows // LEAST_BLOCKS, 1), LONGEST_BLOCK)
        order = torch.randperm(-(-rows // block), generator=torch.Generator().manual_seed(0))
        first = (order % 2).bool().repeat_interleave(block)[:rows, None].repeat(1, agents)
        self.register_buffer("first", first, persistent=False)
        self.register_buffer("skill", torch.zeros(agents))

    def weights(self, batch: Batch) -> Tensor:
        """`[critic, B, T, agent]`, with a mean of 1."""
        first = batch.lookup(self.first).float()
        return 2 * (OTHER_HALF + (1 - 2 * OTHER_HALF) * torch.stack([first, 1 - first]))

    def caution(self, error: Tensor) -> Tensor:
        """The policy's unit of α, over the target's."""
        return 1 + RESPECT * self.skill.clamp(min=0) / error

    @torch.no_grad()
    def track(self, error: Tensor, outputs: CriticOutputs, valid: Tensor) -> dict[str, Tensor]:
        """Move each agent's `error` and skill towards the batch's, in place."""
        draws = outputs.draws
        first, second = outputs.advantages(outputs.values)[:, DRAWN] * outputs.mixing.credit
        advantages, liking = (first + second) / 2, draws.log_probs.clamp(min=LEAST_LOG_PROB)
        liking = liking - draws.mean(liking)

        def mean(values: Tensor) -> Tensor:
            return agent_mean(draws.mean(values), valid)

        fence = FENCE * mean(advantages.abs())  # or one ruinous action would set the unit
        advantages = advantages.clamp(-fence, fence)
        squares = mean(((first - second) / 2).square() + (LEAST_ERROR * advantages).square())
        skill = mean(advantages * liking) / (mean(liking.square()) + LEAST_LIKING**2).sqrt()
        return {
            "deviation": follow(error, squares.sqrt() + TINY, valid),
            "skill": follow(self.skill, skill, valid),
        }


def capped_by_common(exponents: Tensor, draws: Draws, cap: float) -> Tensor:
    """No action gets a larger exponent than the best that μ takes within exp(cap) of its usual.

    Exponents are large where the critics are sure, and a fixed cap would make good actions tie.
    """
    common = draws.log_shares > draws.log_shares.amax(0) - cap
    return exponents.minimum(exclude(exponents[DRAWN], common).amax(0))
