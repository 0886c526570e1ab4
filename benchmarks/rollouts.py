"""Times stepping, collection, evaluation and `policy.act`. Needs the `mpe` extra."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from marl_offline_envs.spread import Spread
from mpe2 import simple_spread_v4

import marl_offline as mo

MPE = "pettingzoo:mpe2.simple_spread_v4"
STEPS = 25
COPIES = 2000


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least CPU time of several calls, after one to warm up."""
    work()
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    torch.set_num_threads(1)
    actions = np.random.default_rng(0).integers(5, size=(STEPS, COPIES, 3, 1))
    task, env = Spread(), simple_spread_v4.parallel_env()
    data = mo.collect("spread", "medium", episodes=200)
    policy = mo.train(algo="bc", data=data, steps=10).policy

    def step_mpe() -> None:
        for copy in range(32):
            env.reset(seed=copy)
            for joint in actions[:, copy, :, 0].tolist():
                env.step(dict(zip(env.agents, joint, strict=True)))

    def step_batched() -> None:
        task.reset(range(COPIES))
        for joint in actions:
            task.step(joint)

    cases: dict[str, tuple[int, Callable[[], object]]] = {
        "step mpe2": (32, step_mpe),
        "step spread": (COPIES, step_batched),
        "collect mpe2, random": (64, lambda: mo.collect(MPE, episodes=64, env_workers=1)),
        "collect spread, random": (4000, lambda: mo.collect("spread", episodes=4000)),
        "collect spread, expert": (4000, lambda: mo.collect("spread", "expert", episodes=4000)),
        "evaluate mpe2": (64, lambda: mo.evaluate(policy, MPE, episodes=64, env_workers=1)),
        "evaluate spread": (2000, lambda: mo.evaluate(policy, "spread", episodes=2000)),
    }
    rates = {}
    for name, (episodes, work) in cases.items():
        rates[name] = episodes * STEPS / best_seconds(work, repeats)
        print(
            f"{name:24}{rates[name]:12,.0f} steps/s{rates[name] / rates['step mpe2']:9.2f} x mpe2"
        )
    observations, _ = env.reset(seed=0)
    seconds = best_seconds(lambda: [policy.act(observations) for _ in range(500)], repeats)
    print(f"{'policy.act':24}{seconds / 500 * 1e6:12,.0f} µs")


if __name__ == "__main__":
    main()
