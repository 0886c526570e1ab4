"""Quantities for every row of the data, which algorithms compute between phases."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.data.batching.sampling import Sampler
from marl_offline.maths.returns import accumulate, later


def lambda_returns(sampler: Sampler, value: Callable[[Steps], Tensor], trace: float) -> Tensor:
    """`[row, agent]` λ-returns to each episode's end, where a time-out bootstraps from `value`."""

    def measure(batch: Batch) -> Tensor:
        next_value = batch.ahead(value(batch.next))
        return torch.stack([batch.reward, batch.discount, next_value, batch.anyone(batch.valid)])

    reward, discount, next_value, usable = sampler.scan(measure)[:, None]
    carry = discount * trace * later(usable) * usable
    base = (reward + (discount - carry) * next_value) * usable
    return accumulate(base, carry, int(sampler.data.lengths.max()))[0]


def by_episode(sampler: Sampler) -> Iterator[tuple[Tensor, Tensor]]:
    """Episodes of equal length together: their indices, and their `[episode, step]` rows."""
    lengths = sampler.tensors["lengths"]
    firsts = (lengths + 1).cumsum(0) - (lengths + 1)
    for length in lengths.unique().tolist():
        episodes = (lengths == length).nonzero()[:, 0]
        yield episodes, firsts[episodes, None] + torch.arange(length, device=sampler.device)
