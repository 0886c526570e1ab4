"""Plays episodes in waves. Every started episode is finished, so short ones are not favoured."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from marl_offline.console import progress_bar
from marl_offline.data.dataset import Ending
from marl_offline.data.figures import PREFIX, as_rows, figure_name
from marl_offline.data.spaces import Array
from marl_offline.errors import DataWarning, InputError
from marl_offline.rollout.behaviours import BehaviourFactory
from marl_offline.rollout.environments.interface import (
    Behaviour,
    Environment,
    Frame,
    require_one_size,
    stacked,
)

Rows = dict[str, Array]  # a dataset's arrays, before they are cleaned and checked
Step = tuple[Array, Array, Frame]  # the copies that moved, their actions, and what followed


@dataclass
class Wave:
    """Episodes that were played side by side."""

    lengths: Array
    endings: Array
    returns: Array  # [episode, agent]
    figures: dict[str, Array] = field(default_factory=dict)  # [row, agent], or [row, 1]
    frames: list[Frame] = field(default_factory=list)  # kept only when recording
    actions: list[Array] = field(default_factory=list)

    def rows(self) -> Rows:
        """The recorded episodes one after another, in a dataset's row layout."""
        frames = self.frames
        require_one_size(frame.state for frame in frames)
        after = [*frames[1:], frames[-1]]  # the final row's filler is cleared later
        seen, outcomes = ("observations", "present", "legal", "state"), ("rewards", "terminals")
        columns = {
            **{name: [getattr(frame, name) for frame in frames] for name in seen},
            **{name: [getattr(frame, name) for frame in after] for name in outcomes},
            "actions": [*self.actions, self.actions[-1]],
        }
        copies, times = np.nonzero(np.arange(len(frames)) <= self.lengths[:, None])
        places = times * len(self.lengths) + copies
        kept = {name: parts for name, parts in columns.items() if parts[0] is not None}
        rows = {name: np.concatenate(parts).take(places, 0) for name, parts in kept.items()}
        shape = rows["rewards"].shape
        for name, values in self.figures.items():
            rows[PREFIX + name] = np.broadcast_to(values, shape).astype(np.float32)
        return rows | {"lengths": self.lengths, "endings": self.endings}


def play(
    environment: Environment,
    behaviour: BehaviourFactory,
    episodes: range,
    seed: list[int],
    record: bool = False,
    with_state: bool = False,
) -> Iterator[Wave]:
    """The numbered `episodes` of a seed. A wave does not depend on those before it."""
    seeds = start_seeds(seed, episodes.stop)
    for first in episodes[:: environment.max_copies]:
        frame = environment.reset(seeds[first : first + environment.max_copies], with_state)
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1, first)))
        count = len(frame.ended)
        wave = Wave(np.zeros(count, int), np.full(count, Ending.CUT), np.zeros(frame.rewards.shape))
        reports = []
        wave.frames += [frame] * record
        for step in steps(environment, behaviour(), frame, rng):
            _count(wave, step, record)
            reports.append(step[-1].figures)
        wave.figures = dict(_figures(reports, wave.lengths, environment))
        if not np.isfinite(wave.returns).all():
            episode, agent = np.argwhere(~np.isfinite(wave.returns))[0]
            raise InputError(
                f"The environment gave {environment.team.names[agent]} a reward of NaN or "
                f"infinity in episode {first + episode}."
            )
        yield wave


def start_seeds(seed: list[int], count: int) -> list[int]:
    return (np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(count) >> 1).tolist()


def steps(
    environment: Environment, act: Behaviour, frame: Frame, rng: np.random.Generator
) -> Iterator[Step]:
    """Play on from the first frame until every episode has ended, or the step cap."""
    running = np.ones(len(frame.ended), bool)
    for _ in range(environment.max_episode_steps):
        actions = act(frame, running, rng)
        frame = environment.step(actions, running)
        yield running, actions, frame
        running = running & ~frame.ended
        if not running.any():
            return


def _count(wave: Wave, step: Step, record: bool) -> None:
    running, actions, frame = step
    if record:
        wave.frames.append(frame)
        wave.actions.append(actions)
    wave.lengths += running
    np.add(wave.returns, frame.rewards, wave.returns, where=running[:, None])
    if (ended := running & frame.ended).any():
        terminal = frame.terminals[ended].all(1)
        wave.endings[ended] = np.where(terminal, Ending.TERMINAL, Ending.TIMEOUT)


def _figures(
    reports: list[dict[str, Array]], lengths: Array, environment: Environment
) -> Iterator[tuple[str, Array]]:
    """The rows of each figure, from what every step of a wave reported."""
    played = np.arange(len(reports)) < lengths[:, None]
    for name, by_time in stacked(reports).items():
        values = by_time.swapaxes(0, 1)[played]
        if np.isinf(values).any():
            message = f"The environment's figure '{name}' was infinite, so those steps are skipped."
            warnings.warn(message, DataWarning, stacklevel=2)
            values[np.isinf(values)] = np.nan
        if not np.isnan(values).all():
            yield name, as_rows(values, lengths, environment.rule(name))


def report_missing_figures(found: Collection[str], environment: Environment) -> None:
    for key in environment.asked_figures:
        if figure_name(key) not in found:
            message = f"env_figures names '{key}', which the environment never reported."
            warnings.warn(message, DataWarning, stacklevel=3)


def with_progress(waves: Iterator[Wave], title: str, episodes: range) -> Iterator[Wave]:
    with progress_bar(title, episodes.stop) as show:
        done = episodes.start
        for wave in waves:
            done += len(wave.lengths)
            show(done, "")
            yield wave


def report_cap(endings: Array, environment: Environment) -> int:
    """Count the episodes that were cut off, and warn of any."""
    if capped := int((endings == Ending.CUT).sum()):
        cap = f"max_episode_steps={environment.max_episode_steps}"
        message = f"{capped} of {len(endings)} episodes were cut off at {cap}."
        warnings.warn(message, DataWarning, stacklevel=3)
    return capped
