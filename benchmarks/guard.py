"""How often the guard raises an alarm, on the task that was logged and on shifted ones."""

import numpy as np
import torch

import marl_offline as mo

TASKS = {"inventory": "logger", "batteries": "logger", "signals": "logger", "spread": "medium"}
EPISODES = 200


def faults(seen, rng):
    """One varying column of each episode and agent fails, from the episode's middle on."""
    episodes, steps, agents, width = seen.shape
    varying = np.flatnonzero(seen.std((0, 1)).min(0) > 0)
    column = rng.choice(varying, (episodes, 1, agents, 1)) == np.arange(width)
    deviation, later = seen.std((0, 1)), seen[:, steps // 2 :]
    changes = {
        "Units ten times as large": later * 10,
        "Off by 3 deviations": later + 3 * deviation,
        "Stuck": np.broadcast_to(later[:, :1], later.shape),
    }
    return {name: np.where(column, changed, later) for name, changed in changes.items()}


def observed(data):
    return data.observations[data.is_step].reshape(data.episodes, -1, *data.observations.shape[1:])


def rate(policy, seen):
    """The shares of agents' steps, and of their episodes, with an alarm."""
    alarms = policy.alarms(torch.tensor(seen).float().flatten(0, 1)).view(seen.shape[:3])
    return f"{alarms.float().mean():.2%} ({alarms.any(1).float().mean():.0%})"


def main():
    columns = {}
    for task, behaviour in TASKS.items():
        logs = mo.collect(task, behaviour, episodes=EPISODES, seed=0)
        policy = mo.train(algo="bc", data=logs, steps=1).policy
        fresh, expert, random = (
            observed(mo.collect(task, own, episodes=EPISODES, seed=1))
            for own in (behaviour, "expert", "random")
        )
        cases = {"As logged": fresh, "The expert acts": expert, "Random play": random}
        cases |= faults(fresh, np.random.default_rng(0))
        columns[task] = {name: rate(policy, seen) for name, seen in cases.items()}
    print(f"| Observations | {' | '.join(f'`{task}`' for task in columns)} |")
    print("|---" + "|--:" * len(columns) + "|")
    for name in cases:
        print(f"| {name} | {' | '.join(own[name] for own in columns.values())} |")


if __name__ == "__main__":
    main()
