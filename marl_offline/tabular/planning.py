"""Dynamic programming on a model."""

import torch
from torch import Tensor

from marl_offline.errors import InputError, TrainingError
from marl_offline.tabular.model import Model
from marl_offline.tabular.operators import Operator, expectation, greedy, maximum

TOLERANCE = 1e-12  # relative to the largest value
MAX_SWEEPS = 100_000


def state_values(model: Model, policy: Tensor) -> Tensor:
    """A policy's `[state]` values, by solving Bellman's equation."""
    if policy.shape != model.rewards.shape:
        raise InputError(f"The policy should be a {[*model.rewards.shape]} table of probabilities.")
    moves = (policy[..., None] * model.transitions).sum(1)
    system = torch.eye(len(moves)) - model.discount * moves
    return torch.linalg.solve(system, expectation(policy)(model.rewards))


def action_values(model: Model, policy: Tensor) -> Tensor:
    return model.backup(state_values(model, policy))


def policy_iteration(model: Model) -> Tensor:
    """The optimal action values."""
    return fixed_point(lambda q: action_values(model, greedy(q)), model.rewards)


def value_iteration(model: Model, operator: Operator = maximum) -> Tensor:
    """The action values that an operator's backups settle on; by default the optimal ones."""
    return fixed_point(lambda q: model.backup(operator(q)), model.rewards)


def fixed_point(sweep: Operator, q: Tensor) -> Tensor:
    for _ in range(MAX_SWEEPS):
        before, q = q, sweep(q)
        if (q - before).abs().max() <= TOLERANCE * q.abs().max().clamp(min=1):
            return q
    raise TrainingError(f"The values did not settle in {MAX_SWEEPS} sweeps. Lower the discount.")
