"""Multi-step targets. One recursion serves every estimator."""

import torch
from torch import Tensor


def traced_return(
    reward: Tensor, discount: Tensor, next_value: Tensor, next_taken: Tensor, trace: Tensor
) -> Tensor:
    """`G_t = r_t + γ_t (V_{t+1} + c_{t+1} (G_{t+1} - Q_{t+1}))`, backwards along time.

    `next_value` is V, `next_taken` is Q at the next logged action and `trace` is c. The trace
    must be 0 where the next step has no target. The window's last step uses V alone.
    """
    one_step = reward + discount * next_value
    carry = discount * trace
    base = one_step - carry * next_taken
    returns = [one_step[:, -1]]
    for t in reversed(range(reward.shape[1] - 1)):
        returns.append(torch.addcmul(base[:, t], carry[:, t], returns[-1]))
    return torch.stack(returns[::-1], 1)


def one_later(values: Tensor) -> Tensor:
    """At each step, the next step's entry; 0 at the window's end."""
    return torch.cat([values[:, 1:], torch.zeros_like(values[:, :1])], 1)
