"""64-bit hashes of what happened in steps and episodes. Policies store some: never change them."""

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array

ODD = np.uint64(0x9E3779B97F4A7C15)


def step_hashes(data: Dataset) -> Array:
    """`[step]`, without final rows. The agents' order, padding and value types do not count."""
    hashes = np.empty(data.rows, np.uint64)
    for rows in data.chunks():
        fields = data.observations[rows], data.actions[rows], data.rewards[rows, :, None]
        agents = data.present[rows].astype(np.uint64)
        for values in fields:
            bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # -0 becomes 0
            columns = _mixed(np.arange(1, values.shape[2] + 1, dtype=np.uint64)) | np.uint64(1)
            bits ^= bits >> np.uint64(32)
            bits *= columns
            bits ^= bits >> np.uint64(29)
            agents = _mixed(agents + bits.sum(2))
        hashes[rows] = agents.sum(1)
    return hashes[data.is_step]


def first_steps(data: Dataset) -> Array:
    """`[episode]` places in `step_hashes`."""
    return np.cumsum(data.lengths) - data.lengths


def episode_hashes(data: Dataset, steps: Array | None = None) -> Array:
    """`[episode]`, from the `step_hashes`. How an episode ended does not count."""
    steps = step_hashes(data) if steps is None else steps
    clock = data.elapsed()[data.is_step].astype(np.uint64)
    return np.add.reduceat(joined(steps, clock), first_steps(data))


def joined(first: Array, second: Array) -> Array:
    """Hashes of ordered pairs."""
    return _mixed(_mixed(first + ODD) + second)


def _mixed(values: Array) -> Array:
    """Spreads every bit over all others, and keeps 0."""
    for shift in (32, 29):
        values = (values ^ (values >> np.uint64(shift))) * ODD
    return values ^ (values >> np.uint64(32))
