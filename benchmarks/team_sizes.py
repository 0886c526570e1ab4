"""Teams trained on `spread` with 3 and 4 agents, and with 6, each playing with 3, 4 and 6.

python benchmarks/team_sizes.py [KEY=VALUE]...
"""

import sys

import marl_offline as mo
from marl_offline.settings import parse_words

EPISODES = 4000
ENTITIES = [
    {"width": 4},  # the agent's own velocity and position
    {"width": 2, "count": "agents"},  # landmarks
    {"width": 2, "count": "teammates"},
    {"width": 2, "count": "teammates"},  # their messages
]


def mean_return(policy, size):
    scores = mo.evaluate(policy, "spread", env_args={"N": size}, episodes=1000)
    return scores["mean_return"]


def scripted(behaviour, size):
    return mo.collect("spread", behaviour, episodes=1000, env_args={"N": size}).mean_return


if __name__ == "__main__":
    options = {"backbone": "entities", "agent_ids": False} | parse_words(sys.argv[1:])
    ends = {size: (scripted("random", size), scripted("expert", size)) for size in (3, 4, 6)}
    for sizes in ([3, 4], [6]):
        logs = [
            mo.collect("spread", "medium", episodes=EPISODES // len(sizes), env_args={"N": size})
            for size in sizes
        ]
        policy = mo.train(data=logs, entities=ENTITIES, **options).policy
        scores = {n: 100 * (mean_return(policy, n) - a) / (b - a) for n, (a, b) in ends.items()}
        print(f"Trained with {sizes}:", *(f"{s:.1f} with {n}" for n, s in scores.items()))
