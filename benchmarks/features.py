"""Times whole features through Python and the command line, on small and large inputs.

python benchmarks/features.py [backbones|short|commands]...
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from team_sizes import ENTITIES
from updates import TEAM, header, row
from workloads import random_data, update_time

import marl_offline as mo

RUN = Path(__file__).parents[1] / "run.py"


def seconds(work, *arguments, **keywords):
    started = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - started


def command(verb, *paths, **settings):
    words = [*map(str, paths), *(f"{key}={value}" for key, value in settings.items())]
    subprocess.run([sys.executable, RUN, verb, *words], check=True, capture_output=True)


def backbones(folder):
    """Default ICQ on `spread`."""
    header("Backbone", "ms for an update", "ms for `policy.act`")
    data = mo.load_dataset(mo.collect("spread", "medium", episodes=400), entities=ENTITIES)
    seen = dict.fromkeys(data.team.names, np.zeros(TEAM["width"], "f"))
    for backbone in ("mlp", "gru", "entities"):
        settings = {"algo": "icq", "backbone": backbone}
        act = mo.train(data=data, steps=1, **settings).policy.act
        acting = min(seconds(act, seen) for _ in range(200))
        row(backbone, update_time(data, settings, seconds=1), 1e3 * acting)


def short(folder):
    """Seconds for whole runs, by the engine that `auto` chooses and by plain PyTorch."""
    header("Algorithm", "Updates", "auto", "eager")
    data = random_data(**TEAM)
    mo.train(data=data, steps=2, engine="replay")  # imports
    for algo, steps in (("bc", 100), ("bc", 500), ("icq", 100), ("icq", 500)):
        times = (
            seconds(mo.train, algo=algo, data=data, steps=steps, engine=e)
            for e in ("auto", "eager")
        )
        row(algo, steps, *times)


def write_log(path, rows):
    """Four agents, episodes of 100 steps, and 20 observation columns."""
    rng, index = np.random.default_rng(0), np.arange(rows)
    keys = {"episode": index // 400, "step": index // 4 % 100, "agent": index % 4}
    seen = {f"observations_{i}": rng.normal(size=rows).round(4) for i in range(20)}
    logged = {"actions": rng.integers(5, size=rows), "rewards": rng.normal(size=rows).round(4)}
    pd.DataFrame(keys | seen | logged).to_csv(path, index=False)


def commands(folder):
    header("Work", "Python, s", "Command line, s")
    (folder / "mapping.yaml").write_text(
        "observations: observations_*\naction_space: {discrete: 5}"
    )
    for rows in (4_000, 400_000):
        write_log(log := folder / f"{rows}.csv", rows)
        in_python = seconds(lambda: mo.load_dataset(log).save(folder / f"python{rows}"))  # noqa: B023
        row(
            f"CSV of {rows:,} rows",
            in_python,
            seconds(command, "convert", log, out=folder / str(rows)),
        )

    mo.collect("spread", "medium", episodes=1000, out=(data := folder / "data"))
    run = mo.train(algo="bc", data=data, steps=50, out=folder / "run").path
    row("estimate", seconds(mo.estimate, run, data), seconds(command, "estimate", run, data=data))

    for algo in ("dqn", "mappo"):
        online = {"algo": algo, "env": "spread", "steps": 1000}
        in_python = seconds(mo.train_online, **online)
        row(algo, in_python, seconds(command, "train-online", out=folder / algo, **online))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables = {table.__name__: table for table in (backbones, short, commands)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or tables:
            tables[name](Path(scratch))
            print()
