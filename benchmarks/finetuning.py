"""Trains four methods on medium `spread` data, fine-tunes them, and shows the switch.

It prints a table and writes `finetuning.png` in `--out`. Repeating it reuses finished runs.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import marl_offline as mo
from marl_offline.algorithms import find_algorithm

ALGORITHMS = ("icq", "inac", "iql", "awac")
RANDOM, EXPERT = -26.33, -8.34  # the returns that score 0 and 100
SWITCH = 300  # updates after the switch in which a drop is looked for
COMMON = {"env": "spread", "threads": 1, "checkpoint_every": 10_000}


def curve(run: mo.Run) -> np.ndarray:
    """`[2, evaluation]`: steps and scores."""
    rows = [(row["step"], row["mean_return"]) for row in run.history if "mean_return" in row]
    steps, returns = np.array(rows).T
    return np.stack([steps, 100 * (returns - RANDOM) / (EXPERT - RANDOM)])


def curves(algo: str, seed: int, options: argparse.Namespace) -> list[np.ndarray]:
    """Offline, then online with the defaults, and online at the run's full learning rate."""
    folder = options.out / f"{algo}-{seed}"
    data = {"data": options.out / "data", "algo": algo, "seed": seed}
    first = mo.train(
        **data, steps=options.offline, eval_every=250, out=folder / "offline", **COMMON
    )
    online = COMMON | {"env_steps_per_update": 10, "eval_every": 50}
    tuned = mo.finetune(first, steps=options.online, out=folder / "online", **online)
    full = {"learning_rate": find_algorithm(algo).Config().learning_rate, "schedule": "constant"}
    shaken = mo.finetune(first, steps=SWITCH, out=folder / "full-rate", **online | full)
    return [curve(run) for run in (first, tuned, shaken)]


def row(algo: str, tuned: np.ndarray, shaken: np.ndarray) -> str:
    """Curves are `[seed, 2, evaluation]`. A cell is the mean over seeds, with their range."""
    start = tuned[:, 1, 0]
    lowest = (c[:, 1, (c[0, 0] > 0) & (c[0, 0] <= SWITCH)].min(1) - start for c in (tuned, shaken))
    cells = (
        f"{x.mean():.1f} ({x.min():.1f} to {x.max():.1f})"
        for x in (start, *lowest, tuned[:, 1, -1])
    )
    return f"| `{algo}` | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/finetuning"))
    parser.add_argument("--offline", type=int, default=3000, help="updates on the logs")
    parser.add_argument("--online", type=int, default=1000, help="updates after the switch")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    if not (options.out / "data").exists():
        mo.collect("spread", "medium", episodes=4000, out=options.out / "data")

    figure = Figure((13, 3.4), layout="constrained")
    panels = figure.subplots(1, len(ALGORITHMS), sharey=True)
    print("| | At the switch | Lowest change | The same at the full rate | At the end |")
    print("|---|--:|--:|--:|--:|")
    for algo, axes in zip(ALGORITHMS, panels, strict=True):
        by_seed = [curves(algo, seed, options) for seed in range(options.seeds)]
        offline, tuned, shaken = map(np.array, zip(*by_seed, strict=True))
        print(row(algo, tuned, shaken), flush=True)
        offline[:, 0] -= options.offline
        for label, runs in (("offline", offline), ("online", tuned), ("full rate", shaken)):
            steps, scores = runs[0, 0], runs[:, 1]
            axes.plot(steps, scores.mean(0), label=label)
            axes.fill_between(steps, scores.min(0), scores.max(0), alpha=0.2)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set(title=algo, xlabel="Updates since the switch")
    panels[0].set(ylabel="Score: mean and range over seeds")
    panels[0].legend()
    figure.savefig(options.out / "finetuning.png", dpi=110)


if __name__ == "__main__":
    main()
