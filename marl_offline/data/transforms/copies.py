"""Which episodes are copies of each other, and which are only equal by chance.

In a matrix game most episodes are equal, and each is a fresh draw. So equality counts only where
chance would not have brought it about: in data whose steps hardly ever recur, or for an episode
that is too unlikely to be played twice.
"""

from functools import cached_property

import numpy as np
from einops import rearrange

from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.data.transforms.hashes import episode_hashes, first_steps, joined, step_hashes
from marl_offline.data.transforms.patched_copies import patched_copies

CHANCE = 0.01  # that an unlikely episode has an equal anywhere in the data
RICH_BITS = 32  # a step that holds this much does not recur by chance
FEW = 10  # episodes
OWN_STEPS = 5
REPEATS_PER_STEP = 4  # short episodes that typically repeat more often are the task's only ones
NEIGHBOURS = 3  # on each side, among the places where an episode's last step recurs
SAMPLE_VALUES = 1 << 20


class Copies:
    def __init__(self, data: Dataset) -> None:
        self.data, self.steps, self.firsts = data, step_hashes(data), first_steps(data)
        self.hashes = episode_hashes(data, self.steps)
        _, self.distinct, kinds, self.repeats = np.unique(self.hashes, True, True, True)
        self.originals = self.distinct[kinds]  # [episode]: the first one that equals it
        self.owners = np.repeat(np.arange(data.episodes), data.lengths)  # [step]

    @cached_property
    def families(self) -> Array:
        """`[episode]`: the first episode among its copies and the pieces that overlap them."""
        own = np.arange(self.data.episodes)
        if (self._relatives == own).all():
            return own
        copies = np.where(self.unmistakable, self.originals, own)
        pieces = self._pieces[:, self.unmistakable[self._pieces].all(0) & self.steps_are_rare]
        patched = self._patched[:, self.unmistakable[self._patched].all(0)]
        return _linked(len(own), np.hstack([[own, copies], pieces, patched]))

    @cached_property
    def unmistakable(self) -> Array:
        """`[episode]`: whether another that equals it would be a copy."""
        own_steps = np.add.reduceat(self._unshared, self.firsts, dtype=int)
        varied = self._varied(self.firsts, self.firsts + self.data.lengths - 1)
        if self.steps_are_rare:  # but idle episodes, as of a closed shop, are all alike
            return varied & (own_steps > 0)
        before = np.roll(self.steps, 1)
        before[self.firsts] = 0
        chances = _counts(joined(before, self.steps)) / _counts(before)
        log_chances = np.add.reduceat(np.log(chances), self.firsts)
        unlikely = log_chances < np.log(CHANCE / self.data.episodes**2)
        # Those chances are too high for steps that were seen nowhere else.
        unlikely |= varied & (own_steps >= OWN_STEPS) & (len(np.unique(self._relatives)) >= FEW)
        return unlikely & (_counts(self.hashes) <= FEW)  # or a script with a memory plays it

    @cached_property
    def steps_are_rare(self) -> bool:
        """Whether the task has so many possible steps that unrelated episodes share few."""
        length = self.data.lengths.mean()
        if np.median(self.repeats) > REPEATS_PER_STEP * length:
            return False
        if len(self.distinct) == 1 < self.data.episodes:  # a task without any chance
            return False
        distinct = np.sort(np.unique(self.steps, return_index=True)[1])
        unshared = self._unshared[distinct].mean()
        if unshared >= 0.9 and length >= 2 and len(np.unique(self._relatives)) >= FEW:
            return True
        rows = np.flatnonzero(self.data.is_step)[distinct]
        return bool(unshared >= 0.5) and _bits(self.data, rows) >= RICH_BITS

    @cached_property
    def _unshared(self) -> Array:
        """`[step]`: whether no unrelated episode has it."""
        families = self._relatives[self.owners].astype(np.uint64)
        return _counts(self.steps) == _counts(joined(self.steps, families))

    @cached_property
    def _relatives(self) -> Array:
        """`families`, if nothing were down to chance."""
        own = np.arange(self.data.episodes)
        return _linked(len(own), np.hstack([[own, self.originals], self._pieces, self._patched]))

    @cached_property
    def _patched(self) -> Array:
        return patched_copies(self.data, self.distinct)

    @cached_property
    def _pieces(self) -> Array:
        """`[2, pair]` distinct episodes that agree from one's first step to one's last."""
        kept = np.flatnonzero((self.originals == np.arange(self.data.episodes))[self.owners])
        order = kept[np.argsort(self.steps[kept], kind="stable")]
        is_last = order == (self.firsts + self.data.lengths - 1)[self.owners[order]]
        places = np.flatnonzero(is_last)
        sums = np.cumsum(joined(np.roll(self.steps, 1), self.steps))
        pairs = []
        for shift in (*range(-NEIGHBOURS, 0), *range(1, NEIGHBOURS + 1)):
            ends = order[np.stack([places, (places + shift).clip(0, len(order) - 1)])]
            ends = ends[:, self.steps[ends[0]] == self.steps[ends[1]]]
            owners = self.owners[ends]
            starts = ends - (ends - self.firsts[owners]).min(0)
            ours, theirs = sums[ends] - sums[starts]
            agree = (ours == theirs) & self._varied(starts[0], ends[0])
            pairs.append(owners[:, agree & (owners[0] != owners[1])])
        return np.hstack(pairs)

    def _varied(self, firsts: Array, lasts: Array) -> Array:
        """Whether these stretches of steps change at all, where they are long enough to."""
        changes = np.cumsum(self.steps != np.roll(self.steps, 1))
        whole = self.data.lengths[self.owners[firsts]] == 1
        return (changes[lasts] > changes[firsts]) | whole


def _linked(count: int, pairs: Array) -> Array:
    """For each of `count` items, the first one that a chain of `[2, pair]` links leads to."""
    from scipy.sparse import coo_array  # slow to import, and most loads split nothing
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def _counts(values: Array) -> Array:
    """How often each value occurs."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[kinds]


def _bits(data: Dataset, rows: Array) -> float:
    """The entropy of one agent's step, column by column. A measured fraction is rich by itself."""
    size = np.clip(SAMPLE_VALUES // data.observations[0].size, FEW, 1000)
    rows = rows[:: -(-len(rows) // size)]
    fields = data.observations[rows], data.actions[rows], data.rewards[rows, :, None]
    values = np.sort(np.concatenate(fields, 2, dtype=float), 0)
    new = np.diff(values, axis=0, prepend=np.nan) != 0
    if ((new & (values % 1 != 0)).mean(0) > 0.5).any():
        return RICH_BITS
    bits = []
    # Each run of equal values is one outcome of a column.
    for own in rearrange(new, "row agent column -> agent column row"):
        shares = np.diff(np.flatnonzero(own), append=own.size) / len(rows)
        bits.append(-(shares * np.log2(shares)).sum())
    return float(max(bits))
