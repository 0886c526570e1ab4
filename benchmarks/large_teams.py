"""Time, memory and score of a default ICQ run, as the team grows.

    python benchmarks/large_teams.py AGENTS... [KEY=VALUE]...

Each agent sees 16 numbers, and earns 1 for choosing the largest of the first 5. The logger does so
at 27% of its steps. Only the team's mean reward is logged, so credit gets harder with its size.
"""

import resource
import sys
import time

import numpy as np

import marl_offline as mo
from marl_offline.settings import parse_words

STEPS, WIDTH, CHOICES, RANDOM = 10_000, 16, 5, 0.7


def logs(agents):
    rng = np.random.default_rng(0)
    seen = rng.standard_normal((STEPS, agents, WIDTH), np.float32)
    best = seen[..., :CHOICES].argmax(-1)
    # The logger's favourite is a wrong action, so cloning does not find the right one.
    favourite = np.where(rng.random(best.shape) < 0.3, best, (best + 1) % CHOICES)
    actions = np.where(rng.random(best.shape) < RANDOM, favourite, rng.integers(5, size=best.shape))
    rewards, space = (actions == best).mean(1), {"discrete": CHOICES}
    return mo.from_arrays(seen, actions, rewards, agents=agents, time_limit=25, action_space=space)


def share_right(policy):
    shape = (200, len(policy.team))
    seen = np.random.default_rng(1).standard_normal((*shape, WIDTH), np.float32)
    masks = np.ones((*shape, CHOICES), bool), np.ones(shape, bool)
    actions, _ = policy.act_on_arrays(seen, *masks, None, policy.rng)
    return (actions[..., 0] == seen[..., :CHOICES].argmax(-1)).mean()


if __name__ == "__main__":
    options = {"threads": 1} | parse_words(word for word in sys.argv[1:] if "=" in word)
    for agents in sorted(int(word) for word in sys.argv[1:] if "=" not in word):
        data, started = logs(agents), time.process_time()
        policy = mo.train(data=data, **options).policy
        seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF)
        print(
            f"{agents} agents: {seconds:.0f} CPU seconds, {peak.ru_maxrss / 1e6:.2f} GB, "
            f"{share_right(policy):.3f} right, against {data.mean_return / 25:.3f} in the logs",
            flush=True,
        )
