"""Times the planning of 1,000 cells, and a sweep against the same runs one after another.

    python benchmarks/sweeps.py plan
    python benchmarks/sweeps.py speedup [--runs 16] [--steps 2000]

Every time is that of a new process, with its start-up. `speedup` needs an idle machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

import marl_offline as mo
from marl_offline.processes import usable_cores

ONE_AFTER_ANOTHER = """
import sys
import marl_offline as mo

config, out, runs = sys.argv[1:]
for seed in range(int(runs)):
    mo.train(config, seed=seed, out=f"{out}/{seed}")
"""


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def written(path: Path, settings: dict[str, Any]) -> Path:
    path.write_text(yaml.safe_dump(settings))
    return path


def sweep_seconds(folder: Path, spec: dict[str, Any], *words: str) -> float:
    file = written(folder / "sweep.yaml", spec)
    return seconds("-m", "marl_offline", "sweep", file, f"out={folder / 'sweep'}", *words)


def plan(folder: Path) -> None:
    spec = {
        "base": {"algo": "icq", "env": "spread"},
        "datasets": {name: {"behaviour": name} for name in ("medium", "expert")},
        "grid": {
            "learning_rate": [1e-4 * n for n in range(1, 11)],
            "batch_size": [16 * n for n in range(1, 11)],
        },
        "seeds": 5,
    }
    print(f"A dry run of 1,000 cells: {sweep_seconds(folder, spec, '--dry-run'):.1f} s")


def speedup(folder: Path, runs: int, steps: int) -> None:
    mo.collect("spread", "medium", episodes=500, out=folder / "data")
    base = {"algo": "icq", "data": str(folder / "data"), "env": "spread", "steps": steps}
    swept = sweep_seconds(folder, {"base": base, "seeds": runs})
    print(f"A sweep of {runs} runs of {steps} updates on {usable_cores()} cores: {swept:.1f} s")
    for threads in sorted({1, usable_cores()}):
        config = written(folder / "run.yaml", base | {"threads": threads})
        serial = seconds("-c", ONE_AFTER_ANOTHER, config, folder / f"serial{threads}", runs)
        print(
            f"One after another in one process, threads={threads}: {serial:.1f} s, "
            f"so the sweep is {serial / swept:.2f} times as fast"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["plan", "speedup"])
    parser.add_argument("--runs", type=int, default=16)
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.target == "plan":
            plan(Path(folder))
        else:
            speedup(Path(folder), options.runs, options.steps)


if __name__ == "__main__":
    main()
