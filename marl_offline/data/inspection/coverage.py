"""How much of each agent's action space the data has tried."""

from typing import Any

import numpy as np

from marl_offline.data.building.rows import logged_range
from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array, Box

BINS = 20  # for each dimension of a continuous action


def action_coverage(data: Dataset) -> dict[str, dict[str, Any]]:
    """For each agent: `counts` of each column's choices or bins, and the share that is `tried`."""
    counts = _counts(data)
    coverage = {}
    for agent, own in zip(data.team.agents, counts, strict=True):
        space = agent.action
        sizes = [BINS] * space.width if isinstance(space, Box) else space.counts
        columns = [column[:size] for column, size in zip(own, sizes, strict=False)]
        coverage[agent.name] = {
            "actions": int(own[0].sum()),
            "tried": float(np.mean(np.concatenate(columns) > 0)),
            "counts": [column.tolist() for column in columns],
        }
    return coverage


def _counts(data: Dataset) -> Array:
    """`[agent, column, choice or bin]`."""
    team, continuous = data.team, data.team.action_kind == "continuous"
    low, high = team.action_bounds()
    if not np.isfinite(bounds := np.stack([low, high])).all():
        low, high = np.where(np.isfinite(bounds), bounds, logged_range(data))
    size = BINS if continuous else int(high.max()) + 1
    scale = BINS / np.maximum(high.astype(float) - low, 1e-12) if continuous else 1
    offsets = np.arange(low.size).reshape(low.shape) * size
    counts = np.zeros(low.size * size, int)
    for rows in data.chunks():
        bins = ((data.actions[rows] - low) * scale).clip(0, size - 1).astype(int) + offsets
        counts += np.bincount(bins[data.acted(rows)].ravel(), minlength=len(counts))
    return counts.reshape(*low.shape, size)
