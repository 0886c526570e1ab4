"""Whole default ICQ runs on `spread`, from the command line. Run it on an idle machine.

python benchmarks/whole_runs.py busy
python benchmarks/whole_runs.py score [KEY=VALUE]...
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import marl_offline as mo

RUN = Path(__file__).parents[1] / "run.py"
RANDOM, EXPERT = -26.33, -8.34


def seconds(data, outs, *words):
    """Until runs that start together have all finished."""
    started = time.perf_counter()
    commands = ([sys.executable, RUN, "train", f"data={data}", f"out={o}", *words] for o in outs)
    for process in [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]:
        if process.wait():
            sys.exit("A run failed.")
    return time.perf_counter() - started


def busy(folder, data):
    """Runs of 1,500 updates: alone, two at once, and beside a process that never rests."""
    seconds(data, [folder / "fills the cache"], "steps=500")
    alone = seconds(data, [folder / "alone"], "steps=1500")
    both = seconds(data, [folder / "first", folder / "second"], "steps=1500")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            beside = seconds(data, [folder / "beside"], "steps=1500")
        finally:
            neighbour.kill()
    print(f"Alone {alone:.1f} s, two at once {both / alone:.2f}x, beside {beside / alone:.2f}x")


def score(folder, data, *words):
    """The time of a run on one core, and its score."""
    for seed in range(3):
        taken = seconds(data, [out := folder / str(seed)], "threads=1", f"seed={seed}", *words)
        mean = mo.evaluate(out, "spread", episodes=2000)["mean_return"]
        print(f"Seed {seed}: {100 * (mean - RANDOM) / (EXPERT - RANDOM):.1f} in {taken:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "data"
        mo.collect("spread", "medium", episodes=4000, out=path)
        {"busy": busy, "score": score}[sys.argv[1]](Path(scratch), path, *sys.argv[2:])
