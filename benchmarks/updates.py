"""Times training updates, and prints Markdown tables. Run it on an idle machine."""

import argparse
import json
import resource
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from workloads import COMPARED, ROBOT, product_rate, product_work, random_data, update_time

from marl_offline.algorithms import registered

TEAM = {"agents": 3, "width": 18, "actions": 5}


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def header(*names):
    row(*names)
    print("|---" + "|--:" * (len(names) - 1) + "|")


def compared(arguments):
    """The work that peers are timed on. Cost is seconds times the product rate."""
    rate = product_rate()
    print(f"torch.mm reaches {rate:.0f} GFLOP/s.\n")
    header("Work", "ms", "Eager, ms", "Cost", "Share of product rate", "d3rlpy, ms", "Speed-up")
    for name in arguments.only or COMPARED:
        data, settings = random_data(**COMPARED[name][0]), COMPARED[name][1]
        ours, eager = (
            update_time(data, settings, e, device=arguments.device) for e in (None, "eager")
        )
        peer = ("", "")
        if arguments.d3rlpy and not name.startswith("icq"):
            command = [arguments.d3rlpy, Path(__file__).with_name("d3rlpy_updates.py"), name]
            theirs = json.loads(subprocess.check_output(command).splitlines()[-1])
            peer = (theirs, f"{theirs / ours:.1f}x")
        share = product_work(data, settings) / (ours / 1e3) / rate
        row(name, ours, eager, ours / 1e3 * rate, f"{share:.0%}", *peer)


def algorithms(arguments):
    """Every algorithm with its default settings."""
    datasets = {"discrete": random_data(**TEAM), "continuous": random_data(**ROBOT)}
    header("Algorithm", "3 agents, discrete, ms", "1 agent, continuous, ms")
    for name, algorithm in registered().items():
        if arguments.only and name not in arguments.only:
            continue
        times = (
            update_time(data, {"algo": name}, seconds=0.7, device=arguments.device)
            if kind in algorithm.actions
            else "-"
            for kind, data in datasets.items()
        )
        row(name, *times)


def independent(arguments):
    """Eight isolated learners in one run, against eight runs of one agent."""
    header("Algorithm", "8 learners, ms", "8 runs, ms", "Speed-up")
    small = {"sharing": "independent", "reward": "own", "hidden": [64, 64], "batch_size": 64}
    for name in arguments.only or ("bc", "iql", "td3_bc", "icq"):
        team, alone = (
            update_time(random_data(**ROBOT | {"agents": n}), small | {"algo": name}, seconds=1.5)
            for n in (8, 1)
        )
        row(name, team, 8 * alone, f"{8 * alone / team:.1f}x")


def measure_growth(agents, episodes):
    data = random_data(**TEAM | {"agents": agents}, episodes=episodes)
    time = update_time(data, {"algo": "icq"}, seconds=1.5)
    size = sum(array.nbytes for array in data.arrays().values())
    return time, round(size / 1e6), round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)


def growth(arguments):
    """Default ICQ as the team and the data grow, each in a fresh process."""
    header("Agents", "Steps", "ms", "Data, MB", "Peak memory, MB")
    for agents, episodes in [(2, 2000), (10, 2000), (30, 2000), (100, 2000), (10, 20_000)]:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row(
                agents,
                f"{episodes * 50:,}",
                *pool.submit(measure_growth, agents, episodes).result(),
            )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (compared, algorithms, independent, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables, nargs="?", default="compared")
    parser.add_argument("--only", nargs="+", help="the rows to time")
    parser.add_argument(
        "--d3rlpy", metavar="PYTHON", help="the Python of an environment with d3rlpy"
    )
    parser.add_argument("--device", default="cpu")
    parsed = parser.parse_args()
    tables[parsed.table](parsed)
