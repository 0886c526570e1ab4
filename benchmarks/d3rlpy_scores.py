"""Trains d3rlpy's IQL or TD3+BC on a Hopper dataset of ours, and prints each seed's mean return.

Run it in a virtual environment of its own, with d3rlpy and mujoco. d3rlpy gets the networks, rates
and reward scale of our release 0.1.0, so that the scores compare the implementations.
"""

import argparse
import json
import time
from pathlib import Path

import d3rlpy
import gymnasium
import numpy as np
from d3rlpy import optimizers, preprocessing
from torch import nn

STEPS, EPISODES = 10_000, 30


def read(folder):
    """Our folder format has a row for each step, and one more for an episode's last observation."""
    names = ("observations", "actions", "rewards", "terminals", "lengths")
    observations, actions, rewards, terminals, lengths = (
        np.load(folder / f"{name}.npy") for name in names
    )
    episodes = []
    for end, length in zip(np.cumsum(lengths + 1), lengths, strict=True):
        fell = bool(terminals[end - 2, 0])
        rows = slice(end - length - 1, end - fell)  # d3rlpy keeps no row after a terminal
        episodes.append(
            d3rlpy.dataset.Episode(observations[rows, 0], actions[rows, 0], rewards[rows], fell)
        )
    return d3rlpy.dataset.create_infinite_replay_buffer(episodes)


class NormFirst(d3rlpy.models.VectorEncoderFactory):
    """Our critics' layers: normalised before the ReLU, and with no gain or bias."""

    def create(self, *arguments):
        return self.reordered(super().create(*arguments))

    def create_with_action(self, *arguments, **options):
        return self.reordered(super().create_with_action(*arguments, **options))

    def reordered(self, encoder):
        for place, width in zip((1, 4), self.hidden_units, strict=True):
            encoder._layers.insert(place, nn.LayerNorm(width, elementwise_affine=False))
        return encoder


def cosine(steps):
    return optimizers.AdamFactory(lr_scheduler_factory=optimizers.CosineAnnealingLRFactory(steps))


def matched(algo, data):
    critic = NormFirst([128, 128])
    deviation = np.concatenate([episode.rewards for episode in data.episodes]).std()
    common = {
        "actor_learning_rate": 4e-3,
        "critic_learning_rate": 4e-3,
        "actor_encoder_factory": d3rlpy.models.VectorEncoderFactory([128, 128]),
        "critic_encoder_factory": critic,
        "critic_optim_factory": cosine(STEPS),
        "observation_scaler": preprocessing.StandardObservationScaler(),
        "reward_scaler": preprocessing.MultiplyRewardScaler(multiplier=float(1 / deviation)),
    }
    if algo == "td3_bc":
        return d3rlpy.algos.TD3PlusBCConfig(
            actor_optim_factory=cosine(STEPS // 2), tau=0.04, **common
        )
    return d3rlpy.algos.IQLConfig(
        actor_optim_factory=cosine(STEPS),
        value_encoder_factory=critic,
        tau=0.02,
        weight_temp=1.0,
        **common,
    )


def score(config, data, seed):
    d3rlpy.seed(seed)
    learner, started = config.create(), time.process_time()
    learner.fit(
        data,
        STEPS,
        STEPS,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
    )
    seconds, env = time.process_time() - started, gymnasium.make("Hopper-v5")
    env.reset(seed=seed)
    mean = d3rlpy.metrics.evaluate_qlearning_with_environment(learner, env, EPISODES)
    return {"seed": seed, "mean_return": mean, "cpu_seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("algo", choices=["iql", "td3_bc"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    data = read(arguments.data)
    for seed in arguments.seeds:
        print(json.dumps(score(matched(arguments.algo, data), data, seed)), flush=True)
