"""Off-policy evaluation with linear values. Each update averages over the whole log.

Every method takes the first `weights`, and returns `[update + 1, width]` with all that followed.
Importance ratios divide the `policy` by the log's frequencies.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from marl_offline.errors import InputError
from marl_offline.maths.returns import correction, traced_return
from marl_offline.tabular.experience import Experience


def semi_gradient_td(
    log: Experience,
    features: Tensor,
    policy: Tensor,
    weights: Tensor,
    step_size: float,
    updates: int,
    steps: int = 1,
) -> Tensor:
    """n-step TD on `[state, width]` features, with importance ratios. One step is TD(0)."""
    ratios, now, ahead = _ratios(log, policy), features[log.states], features[log.next_states]
    returns = _n_step_returns(log, ratios, steps)

    def direction(weights: Tensor) -> Tensor:
        next_values = ahead @ weights
        return (ratios * (returns(next_values, next_values) - now @ weights)) @ now / len(now)

    return _follow(direction, weights, step_size, updates)


def tree_backup(
    log: Experience,
    features: Tensor,
    policy: Tensor,
    weights: Tensor,
    step_size: float,
    updates: int,
    steps: int = 1,
) -> Tensor:
    """n-step tree backup on `[state, action, width]` features. One step is Expected SARSA."""
    now = features[log.states, log.actions]
    ahead = (policy[..., None] * features).sum(1)[log.next_states]
    returns = _n_step_returns(log, policy[log.states, log.actions], steps)

    def direction(weights: Tensor) -> Tensor:
        taken = now @ weights
        return (returns(ahead @ weights, taken.roll(-1)) - taken) @ now / len(now)

    return _follow(direction, weights, step_size, updates)


def tdc(
    log: Experience,
    features: Tensor,
    policy: Tensor,
    weights: Tensor,
    step_size: float,
    updates: int,
    helper_step_size: float = 0.1,
) -> Tensor:
    """TD(0) with gradient correction. A second set of weights tracks the expected TD error."""
    shares, now = _ratios(log, policy) / len(log.states), features[log.states]
    ahead, helper = log.discounts[:, None] * features[log.next_states], torch.zeros_like(weights)

    def direction(weights: Tensor) -> Tensor:
        errors, expected = log.rewards + (ahead - now) @ weights, now @ helper
        helper.add_((shares * (errors - expected)) @ now, alpha=helper_step_size)
        return (shares * errors) @ now - (shares * expected) @ ahead

    return _follow(direction, weights, step_size, updates)


def _ratios(log: Experience, policy: Tensor) -> Tensor:
    target, behaviour = (table[log.states, log.actions].log() for table in (policy, log.behaviour))
    return correction("importance", target, behaviour)


def _n_step_returns(
    log: Experience, traces: Tensor, steps: int
) -> Callable[[Tensor, Tensor], Tensor]:
    """From `[step]` next values, and those of the next logged actions, to each step's return."""
    if steps < 1:
        raise InputError(f"steps should be at least 1, not {steps}.")
    windows = (torch.arange(len(traces))[:, None] + torch.arange(steps)) % len(traces)
    rewards, discounts = log.rewards[windows], log.discounts[windows]
    onward = (traces.roll(-1) * log.goes_on)[windows]
    onward[:, -1] = 0
    return lambda value, taken: traced_return(
        rewards, discounts, value[windows], taken[windows], onward
    )[:, 0]


def _follow(
    direction: Callable[[Tensor], Tensor], weights: Tensor, step_size: float, updates: int
) -> Tensor:
    path = [weights]
    for _ in range(updates):
        path.append(path[-1] + step_size * direction(path[-1]))
    return torch.stack(path)
