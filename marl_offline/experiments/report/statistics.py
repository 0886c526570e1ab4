"""Aggregates over datasets and seeds, after Agarwal et al., "Deep Reinforcement Learning at the
Edge of the Statistical Precipice" (NeurIPS 2021).

Their percentile intervals are far too narrow with a few seeds, so these are Student's for scores,
and Clopper and Pearson's for shares. `Scores` holds the runs of each dataset. Runs in the same
place have one seed, and so the same first weights and evaluation episodes: they count as one draw.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, dropwhile

import numpy as np
from scipy import stats

from marl_offline.data.spaces import Array

LEVEL = 0.95
MIN_SEEDS = 3
RESAMPLES = 2000
TINY = 1e-9  # makes 0 / 0 large
Scores = Sequence[Array]
Statistic = Callable[[Scores], Array]  # of runs along the last axis


@dataclass(frozen=True)
class Estimate:
    value: Array
    interval: tuple[Array, Array] | None  # at LEVEL, or None with too few seeds


def spread(values: Array) -> float | None:
    """The sample standard deviation."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def welch_p(ours: Array, theirs: Array) -> float | None:
    """The two-sided p-value of equal means, where there is a spread to judge by."""
    first, second = spread(ours), spread(theirs)
    if first is None or second is None or first == second == 0:
        return None
    test = stats.ttest_ind_from_stats(
        ours.mean(), first, len(ours), theirs.mean(), second, len(theirs), equal_var=False
    )
    return float(test.pvalue)


def leaders(samples: Sequence[Array]) -> tuple[list[int], list[int]]:
    """Those of the highest mean, and the others that a test cannot tell from the first of them.

    The best is picked after the fact, so Holm's correction counts every pair. One value is no
    ground for a test, and so is never called a tie.
    """
    means = np.array([own.mean() for own in samples])
    best = np.flatnonzero(means == means.max()).tolist()
    tests = {
        (i, j): welch_p(samples[i], samples[j]) for i, j in combinations(range(len(samples)), 2)
    }
    ordered = sorted((p, pair) for pair, p in tests.items() if p is not None)
    limits = (1 - LEVEL) / np.arange(len(ordered), 0, -1)
    undecided = dropwhile(lambda test: test[0][0] <= test[1], zip(ordered, limits, strict=True))
    tied = {index for (_, pair), _ in undecided if best[0] in pair for index in pair}
    return best, sorted(tied - {*best})


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all runs, with the quarters rounded down."""
    value = stats.trim_mean(np.concatenate(scores), 0.25)
    if _seeds(scores) < MIN_SEEDS:
        return Estimate(value, None)
    # Rounding shifts the value by a part of the gaps between datasets, which no spread shows.
    low, high = sorted([value, _middle_half(scores)])
    margin = _student(scores) * _standard_error(_middle_half, scores)
    return Estimate(value, (low - margin, high + margin))


def mean(scores: Scores) -> Estimate:
    """The mean of the datasets' means."""
    value = np.asarray(np.mean([own.mean() for own in scores]))
    if _seeds(scores) < MIN_SEEDS:
        return Estimate(value, None)
    margin = _student(scores) * stats.sem(_by_seed(scores).mean(0))
    return Estimate(value, (value - margin, value + margin))


def improvement(ours: Scores, theirs: Scores) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random dataset. Ties count half."""

    def chance(runs: Scores) -> Array:
        pairs = zip(runs[: len(ours)], runs[len(ours) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (np.mean(signs, 0) + 1) / 2

    return _share(chance, [*ours, *theirs], len(ours))


def profile(scores: Scores, thresholds: Array) -> Estimate:
    """The share of runs above each threshold, with datasets weighted equally."""

    def above(runs: Scores) -> Array:
        return sum(np.less.outer(thresholds, own).mean(-1) for own in runs) / np.array(len(runs))

    return _share(above, scores, len(scores))


def _seeds(scores: Scores) -> int:
    return min(map(len, scores))


def _by_seed(scores: Scores) -> Array:
    """`[dataset, seed]`. Leaving out the seeds that some datasets lack errs on the wide side."""
    return np.array([own[: _seeds(scores)] for own in scores], float)


def _student(scores: Scores) -> float:
    return float(stats.t.ppf((1 + LEVEL) / 2, _seeds(scores) - 1))


def _middle_half(scores: Scores) -> Array:
    """Four of each run make the quarters whole."""
    return stats.trim_mean(np.concatenate(scores, -1).repeat(4, -1), 0.25, -1)


def _standard_error(statistic: Statistic, scores: Scores) -> Array:
    """From resampled seeds, with Bessel's correction."""
    runs, seeds = _by_seed(scores), _seeds(scores)
    resampled = stats.bootstrap(
        (np.arange(seeds),),
        lambda chosen, axis: statistic(list(runs[:, chosen])),
        n_resamples=RESAMPLES,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    return resampled.standard_error * np.sqrt(seeds / (seeds - 1))


def _share(statistic: Statistic, scores: Scores, datasets: int) -> Estimate:
    """A binomial interval, from as many trials as would vary like the seeds do.

    That is Korn and Graubard's effective sample size. It lies between a trial for each seed and
    one for each run, so runs that all agree still leave some doubt.
    """
    share, seeds = statistic(scores), _seeds(scores)
    if seeds < MIN_SEEDS:
        return Estimate(share, None)
    error = _standard_error(statistic, scores) * _student(scores) / stats.norm.ppf((1 + LEVEL) / 2)
    trials = np.clip((share * (1 - share) + TINY) / (error**2 + TINY**2), seeds, seeds * datasets)
    hits, misses, tail = share * trials, (1 - share) * trials, (1 - LEVEL) / 2
    low = np.where(hits > 0, stats.beta.ppf(tail, hits, misses + 1), 0)
    high = np.where(misses > 0, stats.beta.isf(tail, hits + 1, misses), 1)
    return Estimate(share, (low, high))
