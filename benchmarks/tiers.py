"""Trains behaviour policies from scratch, and prints the returns of the tiers made from them."""

import argparse
import time
from pathlib import Path

import marl_offline as mo

TIERS = ("random", "medium-replay", "medium", "medium-expert", "expert")
REPLAY = {"steps": 4000, "env_steps_per_update": 10}
RUNS = {
    "listener": ("pettingzoo:mpe2.simple_speaker_listener_v4", {"algo": "dqn"} | REPLAY),
    "pendulum": ("gymnasium:Pendulum-v1", {"algo": "sac_n"} | REPLAY),
    "cartpole": ("gymnasium:CartPole-v1", {"algo": "a2c", "steps": 600}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/tiers"))
    parser.add_argument("--tasks", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    print(f"| Task | `algo` | Steps played | CPU seconds | {' | '.join(TIERS)} |")
    print("|---|---|" + "--:|" * (2 + len(TIERS)))
    for name in options.tasks:
        (env, settings), folder = RUNS[name], options.out / f"{name}-{options.seed}"
        common, started = {"seed": options.seed, "env_workers": 1}, time.process_time()
        run = mo.train_online(env=env, eval_episodes=32, threads=1, out=folder, **settings | common)
        cost = [f"{run.result['env_steps']:,}", f"{time.process_time() - started:.0f}"]
        sizes = ({} if tier == "medium-replay" else {"episodes": 100} for tier in TIERS)
        tiers = [
            mo.collect(env, folder, tier=tier, **size | common)
            for tier, size in zip(TIERS, sizes, strict=True)
        ]
        returns = [f"{data.mean_return:.1f}" for data in tiers]
        task = env.rpartition(":")[2].rpartition(".")[2]
        print(f"| {task} | `{settings['algo']}` | {' | '.join(cost + returns)} |", flush=True)


if __name__ == "__main__":
    main()
