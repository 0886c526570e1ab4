"""A time-out has no logged next action, so a state value, V_i = E ρ Q_i, stands in for ρ Q."""

import torch
from torch import Tensor

from marl_offline.algorithms.parts.icq.outputs import CriticOutputs
from marl_offline.data.batching.batch import Batch


def or_state_value(weighted: Tensor, acted: Tensor, outputs: CriticOutputs) -> Tensor:
    """`weighted` where an action was logged, and the team's state value elsewhere."""
    assert outputs.values.state_value is not None
    return torch.where(acted > 0, weighted, outputs.mixing(outputs.values.state_value))


def state_value_loss(batch: Batch, outputs: CriticOutputs, rho: Tensor) -> Tensor:
    values = outputs.values
    assert values.state_value is not None
    return batch.mean(rho.detach() * (values.state_value - values.logged.detach()).square())
