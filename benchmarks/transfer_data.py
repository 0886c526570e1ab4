"""Writes the datasets of `transfer.yaml` that `collect` cannot make by name."""

import argparse
from pathlib import Path

import numpy as np

import marl_offline as mo

NOISE = 0.3  # the chance of a random action
MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
SPEAKING = "pettingzoo:mpe2.simple_speaker_listener_v4"
FORAGING = "gymnasium:lbforaging:Foraging-8x8-2p-2f-v3"


def say_and_follow(observations):
    """The speaker names the goal, and the listener steers to the landmark that it last heard."""
    colour, heard = observations["speaker_0"], observations["listener_0"]
    error = heard[2:8].reshape(3, 2)[heard[8:].argmax()] - 0.35 * heard[:2]
    move = np.linalg.norm(error - 0.17 * MOVES, axis=1).argmin()
    return {"speaker_0": colour.argmax(), "listener_0": move * heard[8:].any()}


def forage(observations):
    """Each agent walks to the first food that is left, and loads it."""

    def move(seen):
        foods = seen[:6].reshape(2, 3)
        down, right = foods[(foods[:, 2] > 0).argmax(), :2] - seen[6:8]
        if abs(down) + abs(right) == 1:
            return 5
        return 1 + (down > 0) if abs(down) >= abs(right) else 3 + (right > 0)

    return {agent: move(seen) for agent, seen in observations.items()}


def noisy(script, chance):
    rng = np.random.default_rng(0)

    def act(observations, legal):
        chosen = {agent: int(action) for agent, action in script(observations).items()}
        for agent, mask in legal.items():
            if rng.random() < chance or not mask[chosen[agent]]:
                chosen[agent] = int(rng.choice(np.flatnonzero(mask)))
        return chosen

    return act


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for name, env, script in (("speaker", SPEAKING, say_and_follow), ("forage", FORAGING, forage)):
        mo.collect(env, noisy(script, NOISE), episodes=1000, out=out / name)
    for tier in ("random", "medium", "expert"):
        data = mo.collect("spread", tier, episodes=4000)
        data.changed(rewards=300 * data.rewards + 1000).save(out / f"{tier}_rescaled")
