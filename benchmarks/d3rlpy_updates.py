"""Prints the median milliseconds of one d3rlpy update, with sampling.

`updates.py` runs this in a virtual environment of its own, since d3rlpy pins an old Gymnasium.
"""

import statistics
import sys
import time

import d3rlpy
import numpy as np

CONFIGS = {
    "bc": lambda: d3rlpy.algos.BCConfig(batch_size=256),
    "iql": d3rlpy.algos.IQLConfig,
    "td3_bc": d3rlpy.algos.TD3PlusBCConfig,
    "cql": d3rlpy.algos.CQLConfig,
    "bcq": lambda: d3rlpy.algos.BCQConfig(n_action_samples=10),
    "bear": lambda: d3rlpy.algos.BEARConfig(n_action_samples=10, warmup_steps=0),
}
STEPS, LENGTH, SECONDS = 20_000, 50, 3

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    data = d3rlpy.dataset.MDPDataset(
        rng.standard_normal((STEPS, 17), np.float32),
        rng.uniform(-1, 1, (STEPS, 6)).astype(np.float32),
        rng.standard_normal(STEPS, np.float32),
        np.arange(STEPS) % LENGTH == LENGTH - 1,
    )
    learner = CONFIGS[sys.argv[1]]().create()
    learner.build_with_dataset(data)
    times, deadline = [], time.perf_counter() + SECONDS
    while time.perf_counter() < deadline or len(times) < 5:
        started = time.perf_counter()
        for _ in range(10):
            learner.update(data.sample_transition_batch(learner.batch_size))
        times.append((time.perf_counter() - started) * 100)
    print(statistics.median(times))
