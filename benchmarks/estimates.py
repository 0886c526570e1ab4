"""How well `estimate` judges policies on the suite, against their returns in the simulators.

It takes the folder of a suite sweep that has seed 0 of `icq` and `mb_icq`, and trains further
policies beside those, some of them bad on purpose. Where the sweep collected the data, the logs
that judge are new ones of the same size. Others' logs are too small to split, and serve for both.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import yaml
from scipy import stats

import marl_offline as mo
from marl_offline.experiments.folder import SweepFolder
from marl_offline.experiments.plan.datasets import SweepDataset
from marl_offline.experiments.plan.spec import SweepSpec

SUITE = Path(__file__).parents[1] / "configs/sweeps/suite.yaml"
BRIEF = {
    "untrained": {"algo": "bc", "steps": 1},
    "bc, 100 updates": {"algo": "bc", "steps": 100},
    "bc": {"algo": "bc", "steps": 1000},
    "brief icq": {"algo": "icq", "steps": 600},
    "cold icq": {"algo": "icq", "steps": 600, "temperature": 0.1},
    "icq on negated rewards": {"algo": "icq", "steps": 600},
    "iql": {"algo": "iql", "steps": 600},
    "td3_bc": {"algo": "td3_bc", "steps": 600},
    "unanchored mb_icq": {"algo": "mb_icq", "steps": 2500, "anchoring": 0},
}
SAMPLING = ("bc", "icq", "mb_icq")
OTHER_SEED = 1000


def policies_for(name, sweep, out):
    cells = [cell for cell in sweep.read_plan().cells if (cell.dataset, cell.seed) == (name, 0)]
    runs = {c.method: sweep.cell(c.name).run for c in cells if c.method in ("icq", "mb_icq")}
    data = mo.load_dataset(yaml.safe_load((runs["icq"] / "config.yaml").read_text())["data"])
    for label, settings in BRIEF.items():
        runs[label] = out / label
        if not (runs[label] / "result.json").exists():
            logs = data.changed(rewards=-data.rewards) if "negated" in label else data
            mo.train(**settings, data=logs, threads=1, out=runs[label])
    sampling = {f"{label}, sampling": mo.load_policy(runs[label], "sample") for label in SAMPLING}
    return {label: mo.load_policy(run) for label, run in runs.items()} | sampling


def true_returns(policies, task, file):
    if not file.exists():
        trial = {"env_args": task.env_args, "episodes": task.settings["eval_episodes"], "seed": 1}
        scores = {k: mo.evaluate(v, task.env, **trial)["mean_return"] for k, v in policies.items()}
        file.write_text(json.dumps(scores))
    return np.array([json.loads(file.read_text())[label] for label in policies])


def judging_logs(task, out):
    if task.path:
        data = mo.load_dataset(task.path)
        length = task.env == "kitchen" and 400  # people's games are longer than an evaluation
        return data, data.lengths.mean() / length if length else 1
    source = SweepDataset(task.model_copy(update={"seed": OTHER_SEED}), out)
    if source.missing:
        source.collect()
    return mo.load_dataset(source.folder), 1


def measure(name, task, sweep, out):
    policies = policies_for(name, sweep, out)
    logs, stretch = judging_logs(task, out)
    true = stretch * true_returns(policies, task, out / "true.json")
    started = time.process_time()
    rows = mo.estimate(list(policies.values()), logs, threads=1)
    seconds = time.process_time() - started
    gains = true - rows[0]["check"]["logged"]
    for label, gain, row in zip(policies, gains, rows, strict=True):
        interval = "{gain:.4g} [{gain_low:.4g}, {gain_high:.4g}] {verdict}".format_map(row)
        print(f"{name}, {label}: true gain {gain:.4g}, estimate {interval}", flush=True)
    ranks = np.array([row["rank"] for row in rows])
    better = np.array([row["verdict"] == "better" for row in rows])
    good = gains >= (stretch * task.reference.expert - (true - gains)[0]) / 2
    good &= gains > 0
    held = sum(r["gain_low"] <= gain <= r["gain_high"] for r, gain in zip(rows, gains, strict=True))
    return [
        name,
        f"{stats.spearmanr(-ranks, true).statistic:.2f}",
        f"{(true.max() - true[ranks.argmin()]) / np.ptp(true):.0%}",
        f"{better[gains < 0].sum()} of {(gains < 0).sum()}",
        f"{better[good].sum()} of {good.sum()}",
        f"{held} of {len(rows)}",
        f"{seconds:.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--out", type=Path, default=Path("runs/estimates"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mo.DataWarning)
    suite, sweep = SweepSpec.read(SUITE, {}), SweepFolder(arguments.sweep)
    rows = [
        measure(name, suite.dataset(name, suite.datasets[name]), sweep, arguments.out / name)
        for name in arguments.datasets
    ]
    titles = ["Spearman", "Regret", "Worse, called better", "Half the gain, called better"]
    rows[:0] = [["Data", *titles, "Intervals that hold", "Seconds"], ["---", *["--:"] * 6]]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
