"""Aggregates over datasets and seeds, after Agarwal et al., "Deep Reinforcement Learning at the
Edge of the Statistical Precipice" (NeurIPS 2021). `Scores` holds the runs of each dataset.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from marl_offline.data.spaces import Array

MIN_SEEDS = 3
RESAMPLES = 2000
Scores = Sequence[Array]


@dataclass(frozen=True)
class Estimate:
    value: Array
    interval: tuple[Array, Array] | None  # 95%, or None with too few seeds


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


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all runs."""
    return _bootstrap(lambda runs: stats.trim_mean(np.concatenate(runs, -1), 0.25, -1), scores)


def mean(scores: Scores) -> Estimate:
    """The mean of the datasets' means."""
    return _bootstrap(lambda runs: np.mean([own.mean(-1) for own in runs], 0), scores)


def improvement(ours: Scores, theirs: Scores) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random dataset. Ties count half."""

    def chance(runs: Scores) -> Array:
        pairs = zip(runs[: len(ours)], runs[len(ours) :], strict=True)
        signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
        return (np.mean(signs, 0) + 1) / 2

    return _bootstrap(chance, [*ours, *theirs])


def profile(scores: Scores, thresholds: Array) -> Estimate:
    """The share of runs above each threshold, with datasets weighted equally."""
    return _bootstrap(
        lambda runs: np.mean([(own[..., None] > thresholds).mean(-2) for own in runs], 0), scores
    )


def _bootstrap(statistic: Callable[[Scores], Array], strata: Scores) -> Estimate:
    """A percentile interval, from seeds resampled within each stratum."""
    if min(map(len, strata)) < MIN_SEEDS:
        return Estimate(statistic(strata), None)
    rng = np.random.default_rng(0)
    resampled = statistic([rng.choice(np.sort(own), (RESAMPLES, len(own))) for own in strata])
    low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
    return Estimate(statistic(strata), (low, high))
