"""Time and peak memory of loading, and training under a memory cap. Linux only.

python benchmarks/loading.py [--transitions N] [--width N] [--only loading|capped] [--folder DIR]

Each measurement runs in a fresh process, on random data that is written first and then deleted.
"""

import argparse
import json
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np

import marl_offline as mo
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.io.loading import load_dataset
from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team

EPISODE = 1000
BLOCK = 100 * EPISODE
AGENTS = 3
CAP_SHARE = 3


def write_d4rl(path: Path, transitions: int) -> None:
    """HalfCheetah's shapes, with successors, compressed with gzip as D4RL's files are."""
    rng = np.random.default_rng(0)
    walk = rng.standard_normal((BLOCK // EPISODE, EPISODE + 1, 17), np.float32)
    block = {
        "observations": walk[:, :-1].reshape(BLOCK, -1),
        "next_observations": walk[:, 1:].reshape(BLOCK, -1),
        "actions": rng.uniform(-1, 1, (BLOCK, 6)).astype(np.float32),
        "rewards": rng.standard_normal(BLOCK, np.float32),
        "terminals": np.zeros(BLOCK, bool),
        "timeouts": np.arange(1, BLOCK + 1) % EPISODE == 0,
    }
    with h5py.File(path, "w") as file:
        for key, values in block.items():
            rows = np.resize(values, (transitions, *values.shape[1:]))
            file.create_dataset(key, data=rows, compression="gzip")


def write_team(path: Path, transitions: int, width: int) -> None:
    rng, episodes = np.random.default_rng(0), transitions // EPISODE
    shape = (transitions + episodes, AGENTS)
    observations = rng.random((BLOCK, AGENTS, width), np.float32)
    Dataset(
        Team.unnamed([(Box(shape=(width,)), Discrete(n=5))] * AGENTS),
        observations=np.resize(observations, (*shape, width)),
        actions=rng.integers(5, size=(*shape, 1), dtype=np.int32),
        rewards=rng.random(shape, np.float32),
        terminals=np.zeros(shape, bool),
        present=np.ones(shape, bool),
        lengths=np.full(episodes, EPISODE),
        endings=np.full(episodes, Ending.TIMEOUT, np.uint8),
    ).save(path)


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def size(data: Dataset) -> int:
    return sum(array.nbytes for array in data.arrays().values())


def measure_loading(path: Path, check: bool) -> dict[str, float]:
    before, started, cpu = memory("VmRSS"), time.perf_counter(), time.process_time()
    data = load_dataset(path)
    if check:
        data.check()
    return {
        "seconds": round(time.perf_counter() - started, 3),
        "cpu_seconds": round(time.process_time() - cpu, 3),
        "arrays_mb": round(size(data) / 1e6),
        "peak_over_arrays": round((memory("VmHWM") - before) / size(data), 2),
    }


def measure_capped(path: Path, steps: int) -> dict[str, float]:
    """The cap covers all that the process allocates, but not the system's cache of file pages."""
    arrays = size(load_dataset(path))
    resource.setrlimit(resource.RLIMIT_DATA, (arrays // CAP_SHARE,) * 2)
    started = time.perf_counter()
    result = mo.train(algo="icq", data=path, steps=steps, threads=1, device="cpu").result
    return {
        "arrays_mb": round(arrays / 1e6),
        "cap_mb": round(arrays / CAP_SHARE / 1e6),
        "allocated_mb": round(memory("VmData") / 1e6),
        "updates": result["steps"],
        "seconds": round(time.perf_counter() - started, 1),
        "update_seconds": result["seconds"],
    }


def fresh(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=320, help="of observations under the cap")
    parser.add_argument("--steps", type=int, default=200, help="updates under the cap")
    parser.add_argument("--only", choices=["loading", "capped"])
    parser.add_argument("--folder", help="for the scratch files")
    options = parser.parse_args()

    def report(name: str, *work: Any) -> None:
        print(f"{name:26}", json.dumps(fresh(*work)), flush=True)

    with TemporaryDirectory(dir=options.folder) as folder:
        d4rl, ours, team = (Path(folder, name) for name in ("d4rl.hdf5", "ours", "team"))
        if options.only != "capped":
            fresh(write_d4rl, d4rl, options.transitions)
            fresh(mo.convert, d4rl, ours)
            report("D4RL", measure_loading, d4rl, False)
            report("own format, opened", measure_loading, ours, False)
            report("own format, fully checked", measure_loading, ours, True)
        if options.only != "loading":
            fresh(write_team, team, options.transitions, options.width)
            report("training under a cap", measure_capped, team, options.steps)


if __name__ == "__main__":
    main()
