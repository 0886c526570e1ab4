"""Multi-step targets. One recursion serves every estimator."""

from typing import Literal

import torch
from torch import Tensor

Estimator = Literal["one_step", "n_step", "lambda", "importance", "tree_backup", "retrace"]
CORRECTED = ("importance", "tree_backup", "retrace")  # these weigh steps by the learned policy
MAX_LOG_RATIO = 4.0  # keeps products of importance ratios finite


def later(values: Tensor, by: int = 1) -> Tensor:
    """At each step, the entry `by` steps on; 0 past the window's end."""
    return torch.cat([values[:, by:], torch.zeros_like(values[:, :by])], 1)


def accumulate(base: Tensor, carry: Tensor, reach: int | None = None) -> Tensor:
    """Solve `G_t = base_t + carry_t G_{t+1}` along time, doubling the span covered in each pass.

    `reach` bounds the length of any run of non-zero `carry`.
    """
    span = 1
    while span < (reach or base.shape[1]):
        base = torch.addcmul(base, carry, later(base, span))
        carry = carry * later(carry, span)
        span *= 2
    return base


def traced_return(
    reward: Tensor, discount: Tensor, next_value: Tensor, next_taken: Tensor, trace: Tensor
) -> Tensor:
    """`G_t = r_t + γ_t (V_{t+1} + c_{t+1} (G_{t+1} - Q_{t+1}))`.

    `next_value` is V, `next_taken` is Q at the next logged action, and `trace` is c. The trace
    must be 0 where the next step has no target, which includes the window's end. With V in
    place of Q, a trace of λ gives the λ-return and a trace of 1 the n-step return.
    """
    carry = discount * trace
    return accumulate(reward + discount * next_value - carry * next_taken, carry)


def correction(estimator: Estimator, log_policy: Tensor, log_behaviour: Tensor) -> Tensor:
    """The factor on λ of an off-policy estimator, from log-probabilities of the logged action."""
    if estimator == "tree_backup":
        return log_policy.exp()
    limit = 0 if estimator == "retrace" else MAX_LOG_RATIO
    return (log_policy - log_behaviour).clamp(max=limit).exp()
