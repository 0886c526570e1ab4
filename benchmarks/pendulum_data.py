"""Writes mixed-quality Pendulum data: 45% random, 45% noisy and 10% expert episodes."""

import argparse

import gymnasium
import numpy as np

import marl_offline as mo

LENGTH = 200
RANDOM_ACTIONS = np.repeat([1.0, 0.6, 0.1], [135, 135, 30])  # each episode's chance of one


def swing_up(observations):
    """Pump the energy to that of the top, then balance there."""
    cos, sin, speed = observations.T
    lacking = 15 * (1 - cos) - speed**2 / 2
    balance = -10 * np.arctan2(sin, cos) - 2 * speed
    return np.where(cos > 0.9, balance, lacking * np.sign(speed)).clip(-2, 2)


def play(random_actions, seed):
    rng, count = np.random.default_rng(seed), len(random_actions)
    envs = gymnasium.make_vec("Pendulum-v1", count, vectorization_mode="sync")
    seen, actions, rewards = [envs.reset(seed=seed)[0]], [], []
    for _ in range(LENGTH):
        noisy = rng.random(count) < random_actions
        actions.append(np.where(noisy, rng.uniform(-2, 2, count), swing_up(seen[-1]))[:, None])
        observations, reward, *_ = envs.step(actions[-1])
        seen.append(observations)
        rewards.append(reward)
    rows = (np.concatenate(np.stack(part, 1)) for part in (seen, actions, rewards))
    return mo.from_arrays(
        *rows,
        lengths=[LENGTH] * count,
        truncated=np.arange(count * LENGTH) % LENGTH == LENGTH - 1,
        action_space={"low": -2, "high": 2},
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    out = parser.parse_args().out
    play(RANDOM_ACTIONS, seed=0).save(out)
    for name, chance in (("random", 1.0), ("noise-free expert", 0.0)):
        print(f"{name}: {play(np.full(500, chance), seed=1000).mean_return:.0f}")
