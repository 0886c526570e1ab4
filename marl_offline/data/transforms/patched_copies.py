"""Copies of an episode that differ where one of them lacked cells or rows."""

import numpy as np

from marl_offline.data.dataset import Dataset, chunks
from marl_offline.data.spaces import Array
from marl_offline.data.transforms.hashes import joined

ORDERS, SAMPLED = 24, 48  # episodes are sorted in so many ways, each by so many of their cells
LEAST_CHANGES = 5  # of observations, that copies have in common


def patched_copies(data: Dataset, episodes: Array) -> Array:
    """`[2, pair]` among some distinct episodes. Only those that sort side by side are compared."""
    episodes = episodes[data.lengths[episodes] > 1]  # a single step shows no change
    whole = not data.fills and (data.times is None or data.acted()[data.is_step].all())
    if whole or len(episodes) < 2:
        return np.zeros((2, 0), int)
    filled = sum(data.fills.values(), np.zeros(data.episodes, int))
    absent = np.add.reduceat((data.is_step[:, None] & ~data.present).sum(1), data.first_rows)
    width = data.team.observation_width + data.team.action_columns
    unknown = (filled / width + absent) / (data.lengths * len(data.team))  # share of the cells
    rng, found = np.random.RandomState(0), []
    marks = _marks(data, episodes, rng)
    for _ in range(ORDERS):
        keys = _marks(data, episodes, rng).view(f"S{SAMPLED}")[:, 0]
        order = np.lexsort((keys, data.lengths[episodes]))
        places = np.stack([order[:-1], order[1:]])
        pairs = np.sort(episodes[places], 0)
        doubt, lengths = unknown[pairs].sum(0), data.lengths[pairs]
        near = (marks[places[0]] != marks[places[1]]).mean(1) <= 2 * doubt + 0.15
        found.append(pairs[:, near & (doubt > 0) & (lengths[0] == lengths[1])])
    first, second = np.hstack(found)
    pairs = np.stack(np.divmod(np.unique(first * data.episodes + second), data.episodes))
    size = int(data.lengths.max()) * len(data.team) * width
    agree = [_agree(data, pairs[:, own], filled) for own in chunks(pairs.shape[1], size)]
    return pairs[:, np.concatenate([np.zeros(0, bool), *agree])]


def _marks(data: Dataset, episodes: Array, rng: np.random.RandomState) -> Array:
    """`[episode, SAMPLED]` bytes that hash the same random cells of equally long episodes."""
    marks = np.empty((len(episodes), SAMPLED), np.uint8)
    firsts, lengths = data.first_rows[episodes], data.lengths[episodes]
    for mark in marks.T:
        values = data.actions if rng.rand() < 0.25 else data.observations
        agent, column = rng.randint(values.shape[1:])
        cells = values[firsts + (rng.rand() * lengths).astype(int), agent, column]
        bits = np.add(cells, 0.0, dtype=np.float64).view(np.uint64)
        mark[:] = joined(bits, bits).astype(np.uint8)
    return marks


def _agree(data: Dataset, pairs: Array, filled: Array) -> Array:
    """Whether filling explains all differences, and most of what changes is the same."""
    sizes = data.lengths[pairs[0]] + 1
    starts, rows = np.cumsum(sizes) - sizes, np.stack([data.rows_of(own) for own in pairs])
    present = data.present[rows] & data.is_step[rows, None]
    both, seen = present.all(0), data.observations[rows]

    def total(cells: Array) -> Array:
        return np.add.reduceat((np.atleast_3d(cells).sum(2) * both).sum(1), starts)

    # A filled observation repeats the one before it, if there is one.
    changed = (seen != np.roll(seen, 1, 1)) & np.roll(present, 1, 1)[..., None]
    differs, unpaid = seen[0] != seen[1], total(np.not_equal(*data.rewards[rows]))
    shared = total(changed.all(0) & ~differs)
    return (
        (total(np.not_equal(*data.actions[rows])) + total(changed.all(0) & differs) == 0)
        & (total(differs) + unpaid <= filled[pairs].sum(0))
        & (2 * unpaid <= total(both))
        & (shared >= np.maximum(LEAST_CHANGES, total(changed.any(0)) / 3))
    )
