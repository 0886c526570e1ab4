"""How well `estimate` ranks policies on spread, against their returns in the simulator.

It trains four algorithms briefly on each of four datasets, and also judges any runs that it is
given. The estimates come from other episodes than any policy was trained on.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import stats

import marl_offline as mo

ALGORITHMS = ("bc", "icq", "iql", "cql")
DATASETS = {
    "random": {"random": 1},
    "medium": {"medium": 1},
    "mixed": {"random": 0.45, "medium": 0.45, "expert": 0.1},
    "expert": {"expert": 1},
}
EPISODES = 4000
HELD_OUT = 1000  # added to the seed of the logs that judge


def logs(name, seed):
    shares = enumerate(DATASETS[name].items())
    return mo.load_dataset(
        [
            mo.collect("spread", b, episodes=round(n * EPISODES), seed=seed + i)
            for i, (b, n) in shares
        ]
    )


def trained(out, seed):
    for name in DATASETS:
        data = logs(name, seed)
        for algo in ALGORITHMS:
            folder = out / f"{algo}-{name}-seed{seed}"
            if not (folder / "result.json").exists():
                mo.train(algo=algo, data=data, steps=1000, seed=seed, threads=1, out=folder)
            yield folder


def judge(title, rows, true):
    print(f"\n{title}: {len(rows)} policies, returns from {true.min():.1f} to {true.max():.1f}")
    print(f"Regret of a random choice: {true.max() - true.mean():.2f}")
    print(f"Not covered: {sum(not row['covered'] for row in rows)}")
    for method in filter(rows[0].get, ("model", "fitted_q")):
        values, low, high = np.transpose([list(row[method].values()) for row in rows])
        print(
            f"{method:8}  Spearman {stats.spearmanr(values, true).statistic:.2f}, "
            f"regret {true.max() - true[values.argmax()]:.2f}, "
            f"mean absolute error {np.abs(values - true).mean():.2f}, "
            f"{((low <= true) & (true <= high)).sum()} intervals hold the true return"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", choices=DATASETS, default="mixed")
    parser.add_argument("--out", type=Path, default=Path("runs/estimates"))
    arguments = parser.parse_args()
    seed = arguments.seed
    brief = list(trained(arguments.out, seed))
    runs = brief + arguments.runs
    scores = (mo.evaluate(run, "spread", episodes=2000, seed=seed) for run in runs)
    true = np.array([score["mean_return"] for score in scores])
    data, started = logs(arguments.logs, seed + HELD_OUT), time.process_time()
    rows = mo.estimate(runs, data, seed=seed, threads=1)
    print(f"{time.process_time() - started:.0f} CPU seconds\n   true  estimate  fitted Q")
    for row, value in sorted(zip(rows, true, strict=True), key=lambda pair: pair[0]["rank"]):
        print(f"{value:7.2f}  {row['value']:8.2f}  {row['fitted_q']['value']:8.2f}  {row['run']}")
    judge("Brief runs", rows[: len(brief)], true[: len(brief)])
    if arguments.runs:
        judge("Given runs", rows[len(brief) :], true[len(brief) :])
        judge("All", rows, true)


if __name__ == "__main__":
    main()
