"""Exact answers on small tasks. Tables are float64 tensors, and actions are the team's joint ones.

Values and policies are `[state, action]`, unless a name says otherwise.
"""

from marl_offline.tabular.experience import Experience
from marl_offline.tabular.learning import (
    batch_constrained_q_learning,
    expected_sarsa,
    monte_carlo,
    q_learning,
    sarsa,
)
from marl_offline.tabular.linear import semi_gradient_td, tdc, tree_backup
from marl_offline.tabular.model import Model, policy_table
from marl_offline.tabular.operators import (
    expectation,
    expected_max,
    greedy,
    icq,
    in_sample_max,
    in_sample_softmax,
)
from marl_offline.tabular.planning import (
    action_values,
    policy_iteration,
    state_values,
    value_iteration,
)

__all__ = [
    "Experience", "Model", "action_values", "batch_constrained_q_learning", "expectation",
    "expected_max", "expected_sarsa", "greedy", "icq", "in_sample_max", "in_sample_softmax",
    "monte_carlo", "policy_iteration", "policy_table", "q_learning", "sarsa", "semi_gradient_td",
    "state_values", "tdc", "tree_backup", "value_iteration",
]  # fmt: skip
