"""Compares `collect` and `evaluate` in VMAS with VMAS's own stepping. Needs the `vmas` extra.

VMAS plays one batch with random actions and counts every copy's steps. We play a batch of the
same size, and count only the steps of episodes that have not ended.
"""

import argparse
import time
from functools import partial

import torch
import vmas

import marl_offline as mo

STEPS = 100


def step_natively(env: vmas.simulator.environment.Environment) -> None:
    env.reset(seed=0)
    for _ in range(STEPS):
        env.step(env.get_random_actions())


def measure(scenario: str, copies: int, repeats: int) -> None:
    task = {"env": f"vmas:{scenario}", "episodes": copies, "env_copies": copies}
    collect = partial(mo.collect, **task, env_args={"max_steps": STEPS})
    data = collect()
    policy = mo.train(algo="bc", data=data.take(range(32)), steps=10, engine="eager").policy
    evaluate = partial(mo.evaluate, policy, **task, env_args={"max_steps": STEPS})
    env = vmas.make_env(scenario, copies, max_steps=STEPS)
    steps = {"VMAS": copies * STEPS, "collect": data.steps}
    steps["evaluate"] = evaluate()["mean_length"] * copies
    works = {"VMAS": partial(step_natively, env), "collect": collect, "evaluate": evaluate}
    rates = dict.fromkeys(works, 0.0)
    for _ in range(repeats):  # in turns, so that a busy spell slows all three
        for name, work in works.items():
            started = time.process_time()
            work()
            rates[name] = max(rates[name], steps[name] / (time.process_time() - started))
    print(f"{scenario}, {copies} copies")
    for name, rate in rates.items():
        print(f"  {name:10}{rate:10,.0f} steps/s{rate / rates['VMAS']:6.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", default=["balance", "navigation", "transport"])
    parser.add_argument("--copies", type=int, nargs="+", default=[1000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for scenario in options.scenarios:
        for copies in options.copies:
            measure(scenario, copies, options.repeats)


if __name__ == "__main__":
    main()
