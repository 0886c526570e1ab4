"""The logs as an estimate reads them."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from marl_offline.data.batching.rare_rewards import pool_rare_rewards
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import ROW_FIELDS, Dataset, Ending
from marl_offline.data.figures import figure_rows_of
from marl_offline.data.robust import longest_length
from marl_offline.data.spaces import Array
from marl_offline.errors import DataWarning, InputError


def within_horizon(data: Dataset) -> Dataset:
    """The logs without glitched rewards, and with one or two long episodes timed out."""
    data, notes = pool_rare_rewards(data)
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)
    horizon = longest_length(data.lengths)
    if not (longer := data.lengths > horizon).any():
        return data
    kept = data.elapsed() <= horizon
    rows: dict[str, Any] = {
        name: array[kept] for name, array in data.arrays().items() if name in ROW_FIELDS
    }
    lengths, endings = (
        data.lengths.clip(max=horizon),
        np.where(longer, Ending.TIMEOUT, data.endings),
    )
    figures = {name: values[kept] for name, values in data.figures.items()}
    origin = data.changed().origin
    return build_dataset(
        data.team, lengths=lengths, endings=endings, figures=figures, origin=origin, **rows
    )


def counted(data: Dataset) -> Array:
    """`[episode]`: those that finished or reached the horizon, or all if fewer than two did."""
    whole = (data.endings != Ending.CUT) | (data.lengths == data.lengths.max())
    return whole | (whole.sum() < 2)


def episode_limits(data: Dataset) -> tuple[Array, Array]:
    """The episodes that count, and how long each could have lasted."""
    episodes = np.flatnonzero(counted(data))
    limits = np.where(data.endings == Ending.TERMINAL, data.lengths.max(), data.lengths)
    return episodes, limits[episodes]


def step_values(data: Dataset) -> Iterable[Array]:
    """`[row, agent]` rewards, and then each figure."""
    return (data.rewards, *data.figures.values())


def logged_totals(data: Dataset) -> Array:
    """`[episode, agent, quantity]` sums of `step_values`, for the episodes that count."""
    sums = [np.add.reduceat(own, data.first_rows, dtype=float) for own in step_values(data)]
    return np.stack(sums, -1)[counted(data)]


def without_probabilities(data: Dataset, name: str | None) -> tuple[Dataset, Array | None]:
    """The data without that figure, and the `[row]` log-probabilities of the joint actions."""
    if name is None:
        return data, None
    chances, acted = figure_rows_of(data.figures, name), data.acted()
    if (wrong := acted & ~((chances > 0) & (chances <= 1))).any():
        raise InputError(
            f"'{name}' should hold probabilities above 0 and up to 1, but has "
            f"{chances[wrong][0]:g} at {data.locate(int(wrong.any(1).argmax()))}."
        )
    others = {key: values for key, values in data.figures.items() if values is not chances}
    return data.changed(figures=others), np.log(np.where(acted, chances, 1), dtype=float).sum(1)
