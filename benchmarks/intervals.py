"""How often the intervals of `report` hold the true value, on simulated seeds.

python benchmarks/intervals.py [--trials N]
"""

import argparse

import numpy as np
from scipy import stats

from marl_offline.experiments.report import statistics

SEEDS = {
    "normal": lambda z, rng: z,
    "correlated": lambda z, rng: (z + rng.normal(size=z.shape[1])) / np.sqrt(2),
    "skewed": lambda z, rng: stats.norm.logcdf(z) + 1,  # an exponential tail of poor runs
    "bimodal": lambda z, rng: z - 6 * (rng.random(z.shape) < 0.3),  # 30% of runs fail
}
LEVELS = np.array([0.0, 1, 4, 10, 30])
SPREADS = np.array([1.0, 2, 1, 3, 1])


def coverage(kind, datasets, seeds, trials):
    """The shares of intervals that hold the mean, IQM, chance of improvement and profile."""
    rng = np.random.default_rng(0)

    def draw(count, lead=0.0):
        noise = SEEDS[kind](rng.normal(size=(datasets, count)), rng)
        return LEVELS[:datasets, None] + SPREADS[:datasets, None] * (noise + lead)

    many = draw(200_000, 1)
    middle = np.median(many)[None]
    truths = [many.mean(), stats.trim_mean(many, 0.25, None), (many > draw(200_000)).mean(), 0.5]
    held = np.zeros(len(truths))
    for _ in range(trials):
        ours, theirs = list(draw(seeds, 1)), list(draw(seeds))
        estimates = [statistics.mean(ours), statistics.interquartile_mean(ours)]
        estimates += [statistics.improvement(ours, theirs), statistics.profile(ours, middle)]
        intervals = (estimate.interval for estimate in estimates)
        held += [np.all((a <= x) & (x <= b)) for (a, b), x in zip(intervals, truths, strict=True)]
    return held / trials


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Seeds | Datasets | Mean | Interquartile mean | Improvement | Profile |")
    for kind in SEEDS:
        for datasets in (5,) if kind == "correlated" else (1, 5):
            shares = np.transpose([coverage(kind, datasets, n, trials) for n in (3, 4, 5)])
            cells = [", ".join(f"{100 * share:.0f}" for share in own) for own in shares]
            print(f"| {kind} | {datasets} | {' | '.join(cells)} |", flush=True)
