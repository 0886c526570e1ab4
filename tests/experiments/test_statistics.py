import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from marl_offline.experiments.report import statistics

runs = st.lists(st.integers(-20, 20), min_size=1, max_size=6).map(lambda x: np.array(x, float))
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def test_the_interquartile_mean_ignores_the_outer_quarters():
    scores = [np.array([-1000.0, 1, 2, 3]), np.array([4.0, 9, 10, 1000])]
    assert statistics.interquartile_mean(scores).value == (2 + 3 + 4 + 9) / 4


def test_the_interval_of_one_datasets_mean_is_students():
    own = np.array([1.0, 2, 6])
    expected = stats.ttest_1samp(own, 0).confidence_interval()
    assert statistics.mean([own]).interval == pytest.approx(expected)


@pytest.mark.parametrize(("levels", "seeds"), [([0], 3), ([0], 5), ([0, 1, 30], 3), ([0] * 6, 4)])
@pytest.mark.long
def test_intervals_hold_the_truth_with_few_seeds(levels, seeds, monkeypatch):
    """Half of a run's variance is its seed's, and so is the same on every dataset."""
    monkeypatch.setattr(statistics, "RESAMPLES", 200)
    rng, levels = np.random.default_rng(0), np.array(levels)[:, None]

    def draw(count):
        return levels + rng.normal(size=(len(levels), count)) + rng.normal(size=count)

    many = draw(100_000)
    truths = [levels.mean(), stats.trim_mean(many, 0.25, None), stats.norm.cdf(0.5), 0.5]
    held = []
    for _ in range(150):
        ours, theirs = list(draw(seeds)), list(draw(seeds) - 1)
        estimates = [statistics.mean(ours), statistics.interquartile_mean(ours)]
        estimates.append(statistics.improvement(ours, theirs))
        estimates.append(statistics.profile(ours, np.median(many)[None]))
        intervals = zip((estimate.interval for estimate in estimates), truths, strict=True)
        held.append([np.all((low <= x) & (x <= high)) for (low, high), x in intervals])
    assert np.mean(held, 0).min() > 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(held))


def test_winning_every_run_leaves_the_doubt_of_a_coin():
    low, high = np.arange(3.0), np.arange(3.0) + 10
    assert statistics.improvement([high], [low]).interval == pytest.approx((0.025 ** (1 / 3), 1))
    wide = statistics.improvement([high] * 4, [low] * 4)
    assert wide.interval == pytest.approx((0.025 ** (1 / 12), 1))
    bounds = statistics.profile([low], np.array([-1, 5])).interval
    np.testing.assert_allclose(bounds, [[0.025 ** (1 / 3), 0], [1, 1 - 0.025 ** (1 / 3)]])


def test_the_interval_of_a_mean_has_the_normal_width():
    scores = [np.random.default_rng(i).normal(100 * i, 1, 200) for i in range(2)]
    low, high = statistics.mean(scores).interval
    error = np.sqrt(sum(own.var() / len(own) for own in scores)) / 2
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.07)


def test_resampling_stays_within_datasets():
    assert statistics.mean([np.zeros(3), np.full(5, 100.0)]).interval == (50, 50)


def test_too_few_seeds_give_no_interval():
    assert statistics.interquartile_mean([np.arange(9.0), np.arange(2.0)]).interval is None
    assert statistics.spread(np.ones(1)) is None
    assert statistics.welch_p(np.ones(1), np.arange(3.0)) is None
    assert statistics.welch_p(np.ones(3), np.zeros(3)) is None


def test_welch_matches_scipy():
    ours, theirs = np.array([1.0, 2, 6]), np.array([4.0, 9, 7, 20])
    expected = stats.ttest_ind(ours, theirs, equal_var=False).pvalue
    assert statistics.welch_p(ours, theirs) == pytest.approx(expected)


@quick
@given(st.lists(st.tuples(runs, runs), min_size=1, max_size=3))
def test_improvement_is_the_mean_mann_whitney_share(pairs):
    ours, theirs = zip(*pairs, strict=True)
    shares = [stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in pairs]
    assert statistics.improvement(ours, theirs).value == pytest.approx(np.mean(shares))
    assert statistics.improvement(theirs, ours).value == pytest.approx(1 - np.mean(shares))


@quick
@given(st.lists(runs, min_size=1, max_size=3))
def test_the_area_under_a_profile_is_the_mean(scores):
    shares = statistics.profile(scores, np.arange(-21, 21)).value
    assert (shares[0], shares[-1]) == (1, 0)
    assert shares.sum() - 21 == pytest.approx(statistics.mean(scores).value)


def test_ties_with_the_best_follow_holms_steps():
    noise = np.array([-1.0, 0, 1])
    samples = [noise + 3, noise + 6, noise - 20, np.array([5.0])]
    # Alone, the first two differ (p = 0.02). They are tested last, and so still do.
    assert statistics.leaders(samples) == ([1], [])
    # A further close pair is tested after them, which halves their limit at least.
    assert statistics.leaders([*samples, noise + 2.9]) == ([1], [0, 4])


def test_equal_methods_are_seldom_told_apart():
    rng = np.random.default_rng(0)
    found = (statistics.leaders(list(rng.normal(size=(4, 5)))) for _ in range(200))
    assert np.mean([len(tied) < 3 for _, tied in found]) <= 0.05
