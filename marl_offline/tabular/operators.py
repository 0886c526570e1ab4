"""Ways to turn action values into `[state]` values, for a backup.

The in-sample ones read only actions that the behaviour μ takes, and give 0 where it takes none.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from marl_offline.errors import InputError
from marl_offline.maths.masked import exclude

Operator = Callable[[Tensor], Tensor]


def maximum(q: Tensor) -> Tensor:
    return q.amax(1)


def expectation(policy: Tensor) -> Operator:
    return lambda q: (policy * q).sum(1)


def in_sample_max(behaviour: Tensor) -> Operator:
    """`max Q` over the support of μ."""
    return lambda q: exclude(q, behaviour > 0).amax(1) * behaviour.any(1)


def in_sample_softmax(behaviour: Tensor, temperature: float) -> Operator:
    """InAC's `τ log Σ exp(Q / τ)` over the support of μ, whatever its frequencies."""
    _require_positive(temperature=temperature)
    return lambda q: (
        temperature * exclude(q / temperature, behaviour > 0).logsumexp(1) * behaviour.any(1)
    )


def expected_max(behaviour: Tensor, count: int) -> Operator:
    """EMaQ's expected best of `count` draws from μ."""
    _require_positive(count=count)

    def value(q: Tensor) -> Tensor:
        ranked, order = q.sort(1)
        below = behaviour.gather(1, order).cumsum(1)
        none_better = (below / below[:, -1:].clamp(min=1e-300)) ** count
        return (ranked * none_better.diff(dim=1, prepend=torch.zeros_like(q[:, :1]))).sum(1)

    return value


def icq(behaviour: Tensor, temperature: float) -> Operator:
    """ICQ's `E_μ ρ Q`, with `ρ = exp(Q / α) / Z`."""
    _require_positive(temperature=temperature)

    def value(q: Tensor) -> Tensor:
        improved = exclude(q / temperature + behaviour.log(), behaviour > 0).softmax(1)
        return (improved * q).sum(1) * behaviour.any(1)

    return value


def greedy(q: Tensor, behaviour: Tensor | None = None) -> Tensor:
    """The policy of the first best action, among those that `behaviour` takes if it is given."""
    best = (q if behaviour is None else exclude(q, behaviour > 0)).argmax(1, keepdim=True)
    return torch.zeros_like(q).scatter_(1, best, 1)


def _require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if not number > 0:
            raise InputError(f"{name} should be above 0, not {number}.")
