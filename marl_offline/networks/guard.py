"""Notices observations that are unlike the logged ones, so that a caller can take over.

There are two signs. A column lies outside its logged range, or the columns are each usual but do
not go together, which a Mahalanobis distance shows.
"""

from typing import Self

import torch
from torch import Tensor, nn

from marl_offline.maths.whitening import distances, whitening

USUAL = 0.999  # of the logged observations lie within a limit, before its margin
MARGIN = 0.2  # of a column's range, or of the distance
ROUNDING = 1e-4
ROWS_PER_COLUMN = 10  # fewer would not show how columns go together
MOST_WEIGHTS = 1 << 20


class Guard(nn.Module):
    """Reads standardised `[batch, agent, width]` observations. Agents may share their limits."""

    BY_COLUMN = ("guard.low", "guard.high", "guard.centre")

    low: Tensor
    high: Tensor
    centre: Tensor
    whitening: Tensor  # [agent, width, direction], in which the limit is 1. It may have none

    def __init__(self, sets: int, width: int, directions: int) -> None:
        super().__init__()
        for name in ("low", "high"):
            self.register_buffer(name, torch.zeros(sets, width))
        self.register_buffer("centre", torch.zeros(sets, 1, width))
        self.register_buffer("whitening", torch.zeros(sets, width, directions))

    @classmethod
    def of(cls, seen: Tensor, present: Tensor, joint: bool) -> Self:
        """From `[row, agent, ...]` logs. Without `joint`, only single columns are watched."""
        _, agents, width = seen.shape
        joint = joint and agents * width**2 <= MOST_WEIGHTS
        guard = cls(agents, width, width * joint)
        for agent in range(agents):
            if len(rows := seen[present[:, agent], agent]):
                guard._fit(agent, rows)
        return guard

    def _fit(self, agent: int, rows: Tensor) -> None:
        beyond = 1 + int((1 - USUAL) / 2 * len(rows))
        low, high = (rows.topk(beyond, 0, largest).values[-1] for largest in (False, True))
        margin = MARGIN * (high - low) + ROUNDING * (1 + high.abs())
        self.low[agent], self.high[agent] = low - margin, high + margin
        if self.whitening.numel() and len(rows) >= ROWS_PER_COLUMN * len(low):
            usual = rows.clamp(low, high)[:, None]
            scale = usual.std(0).where(high > low, torch.inf)
            centre, matrix = whitening(usual / scale, torch.ones_like(usual[..., 0]))
            limit = (1 + MARGIN) * distances(usual / scale, centre, matrix).quantile(USUAL)
            self.centre[agent] = usual.mean(0)
            self.whitening[agent] = matrix[0] / scale.T / limit.clamp(min=1)

    def outside(self, seen: Tensor) -> Tensor:
        """`[batch, agent, width]`: the columns that are out of their range."""
        return (seen < self.low) | (seen > self.high)

    def forward(self, seen: Tensor) -> Tensor:
        """`[batch, agent]`."""
        alarm = self.outside(seen).any(-1)
        if self.whitening.numel():
            alarm = alarm | (distances(seen, self.centre, self.whitening) > 1)
        return alarm


def reason(raw: Tensor, outside: Tensor, names: list[str]) -> str:
    """Why one agent's observation raised an alarm."""
    for fault, columns in {
        "not finite": ~raw.isfinite(),
        "outside the logged range": outside,
    }.items():
        for column in columns.nonzero()[:1, 0].tolist():
            return f"'{names[column]}' is {float(raw[column]):g}, which is {fault}"
    return "its values were not logged together"
