"""Statistics that no single value sets. On data without outliers they equal the plain ones."""

from dataclasses import dataclass

import numpy as np

from marl_offline.data.dataset import chunks
from marl_offline.data.spaces import Array

BULK = 0.9  # the share of a column's deviations that says how far its values usually reach
FENCE = 8.0  # reaches from the median, beyond which a value is an outlier: 13 σ, if it is normal
LEAST_EVENTS = 3  # fewer outliers than this may be glitches
RARE = 0.02  # of all values
USUAL_LENGTH = 0.95
SAMPLE_VALUES, LEAST_SAMPLE_ROWS = 1 << 22, 256


@dataclass(frozen=True)
class Bulk:
    """Where most of each column's values lie."""

    median: Array
    reach: Array  # 0 for a constant column

    @classmethod
    def of(cls, sample: Array) -> Bulk:
        """From `[row, column]` values, with NaN for unknown ones.

        Values at the median do not count, so a rare flag has a reach. Nor does the farthest value,
        and a code such as -999 is outvoted by the other distinct values, however often it comes.
        """
        ordered = np.sort(sample.T.astype(float, order="C"))
        median = _quantile(ordered, 0.5, _count(ordered))
        deviations = np.abs(ordered - median[:, None])
        deviations[deviations == 0] = np.nan
        deviations.sort()
        counts = _count(deviations)
        of_all = _quantile(deviations, BULK, counts * (counts > 1))
        unusual = RARE * _count(ordered)  # so few values do not set a rare flag's reach either
        common = _quantile(deviations, 1, np.maximum(counts - unusual, (counts + 1) // 2))
        of_all = np.minimum(of_all, common)
        deviations[:, 1:][deviations[:, 1:] == deviations[:, :-1]] = np.nan
        deviations.sort()
        return cls(median, np.minimum(of_all, _quantile(deviations, BULK, _count(deviations))))

    def holds(self, values: Array) -> Array:
        return np.abs(values - self.median) <= FENCE * self.reach


def _count(ordered: Array) -> Array:
    return (~np.isnan(ordered)).sum(1)


def _quantile(ordered: Array, share: float, counts: Array) -> Array:
    """Of the first `counts` values in each row, rounded down to one of them. 0 if there is none."""
    places = (share * np.maximum(counts - 1, 0)).astype(int)
    return np.where(counts > 0, ordered[np.arange(len(ordered)), places], 0)


def spaced_rows(rows: int, most: int) -> Array:
    """Up to `most` rows, spread by the golden ratio, which falls in step with no episode length."""
    if rows <= most:
        return np.arange(rows)
    return np.unique((np.arange(most) * (5**0.5 - 1) / 2 % 1 * rows).astype(int))


def bulks(values: Array, counted: Array, groups: list[int]) -> Bulk:
    """`[agent, column]`, from `[row, agent, column]` values. A group's agents are pooled."""
    rows = spaced_rows(len(values), max(LEAST_SAMPLE_ROWS, SAMPLE_VALUES // values[0].size))
    found = Bulk(*np.zeros((2, *values.shape[1:])))
    for members in (np.flatnonzero(np.equal(groups, group)) for group in set(groups)):
        own = np.ix_(rows, members)
        for columns in chunks(values.shape[2], len(rows) * len(members)):
            sample = np.where(counted[own][..., None], values[..., columns][own], np.nan)
            bulk = Bulk.of(sample.reshape(-1, sample.shape[2]))
            found.median[members, columns], found.reach[members, columns] = bulk.median, bulk.reach
    return found


def power_sums(values: Array, counted: Array, origin: Array, bulk: Bulk | None) -> Array:
    """`[power, agent, column]` sums of the powers 0, 1 and 2 of `values - origin`, in `bulk`."""
    total = np.zeros((3, *values.shape[1:]))
    for rows in chunks(len(values), values[0].size):
        kept = counted[rows, :, None] & (True if bulk is None else bulk.holds(values[rows]))
        offsets = np.where(kept, values[rows] - origin, 0)
        total[0] += kept.sum(0)
        total[1:] += offsets.sum(0), np.einsum("rac,rac->ac", offsets, offsets)
    return total


def longest_length(lengths: Array) -> int:
    """The length that all but one or two episodes stay within."""
    return int(np.sort(lengths)[max(len(lengths) - LEAST_EVENTS, (len(lengths) - 1) // 2)])


def usual_length(lengths: Array) -> int:
    """The length that nearly all episodes stay within, and those of half the steps."""
    ordered = np.sort(lengths).clip(max=longest_length(lengths))
    by_steps = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
    return int(max(np.quantile(ordered, USUAL_LENGTH, method="lower"), by_steps))
