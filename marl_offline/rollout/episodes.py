"""Plays episodes in waves. Every started episode is finished, so short ones are not favoured."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from marl_offline.console import progress_bar
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Array
from marl_offline.rollout.behaviours import BehaviourFactory
from marl_offline.rollout.interface import Environment, Frame

MAX_STEPS = 10_000


@dataclass
class Wave:
    """Episodes that were played side by side."""

    lengths: Array
    endings: Array
    returns: Array  # [episode, agent]
    frames: list[Frame] = field(default_factory=list)  # kept only when recording
    actions: list[Array] = field(default_factory=list)


def play(
    environment: Environment,
    behaviour: BehaviourFactory,
    episodes: int,
    seed: np.random.SeedSequence,
    max_steps: int,
    record: bool,
) -> Iterator[Wave]:
    start_seeds, action_seed = seed.spawn(2)
    seeds = (start_seeds.generate_state(episodes) >> 1).tolist()
    rng = np.random.default_rng(action_seed)
    for first in range(0, episodes, environment.max_copies):
        frame, act = environment.reset(seeds[first : first + environment.max_copies]), behaviour()
        count = len(frame.ended)
        wave = Wave(np.zeros(count, int), np.full(count, Ending.CUT), np.zeros(frame.rewards.shape))
        wave.frames += [frame] * record
        running = np.ones(count, bool)
        for _ in range(max_steps):
            actions = act(frame, rng)
            frame = environment.step(actions, running)
            if record:
                wave.frames.append(frame)
                wave.actions.append(actions)
            wave.lengths += running
            wave.returns += np.where(running[:, None], frame.rewards, 0)
            ended = running & frame.ended
            wave.endings[ended] = np.where(
                frame.terminals[ended].all(1), Ending.TERMINAL, Ending.TIMEOUT
            )
            running = running & ~ended
            if not running.any():
                break
        yield wave


def with_progress(waves: Iterator[Wave], title: str, episodes: int) -> Iterator[Wave]:
    with progress_bar(title, episodes) as show:
        done = 0
        for wave in waves:
            done += len(wave.lengths)
            show(done, "")
            yield wave
