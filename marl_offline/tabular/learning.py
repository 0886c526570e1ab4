"""Action values from logged steps, with no model.

Each sweep sets every logged pair to the mean of its targets, until nothing changes: the point at
which replaying the log with a falling step size ends. Unlogged pairs keep the value `initial`.
"""

from torch import Tensor

from marl_offline.maths.returns import accumulate
from marl_offline.tabular.experience import Experience
from marl_offline.tabular.operators import Operator, expectation, in_sample_max, maximum
from marl_offline.tabular.planning import fixed_point


def monte_carlo(log: Experience, initial: float = 0) -> Tensor:
    """The mean return over every visit. A return stops at a time-out."""
    returns = accumulate(log.rewards[None], (log.discounts * log.goes_on)[None])[0]
    return log.means(returns, initial)


def sarsa(log: Experience, initial: float = 0) -> Tensor:
    """Bootstraps from the next logged action. A time-out has none, and gives no target."""
    next_actions = log.actions.roll(-1)
    return _fit(
        log, lambda q: q[log.next_states, next_actions], initial, log.goes_on | log.terminal
    )


def expected_sarsa(log: Experience, policy: Tensor, initial: float = 0) -> Tensor:
    return q_learning(log, initial, expectation(policy))


def q_learning(log: Experience, initial: float = 0, operator: Operator = maximum) -> Tensor:
    """Fitted Q iteration on a table. Its maximum reads unlogged actions too."""
    return _fit(log, lambda q: operator(q)[log.next_states], initial)


def batch_constrained_q_learning(log: Experience, initial: float = 0) -> Tensor:
    """Q-learning over logged actions only. Its policy is `greedy(q, log.behaviour)`."""
    return q_learning(log, initial, in_sample_max(log.behaviour))


def _fit(
    log: Experience, next_values: Operator, initial: float, used: Tensor | None = None
) -> Tensor:
    return fixed_point(
        lambda q: log.means(log.rewards + log.discounts * next_values(q), initial, used),
        log.rewards.new_full(log.shape, initial),
    )
