"""An upper expectile V of the logged actions' values, for IQL and TD3-AWR."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from marl_offline.data.batching.batch import Batch

Expectile = Annotated[float, Field(gt=0, lt=1)]


def expectile_loss(batch: Batch, advantage: Tensor, expectile: float) -> Tensor:
    """`|e - 1[δ < 0]| δ²`, for δ = Q - V."""
    return batch.mean((expectile - (advantage < 0).float()).abs() * advantage.square())
