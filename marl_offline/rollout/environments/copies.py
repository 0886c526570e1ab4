"""Copies of an ordinary environment, stepped side by side in one process or several.

Each copy plays the same episodes wherever it lives, so the number of workers changes no result.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_offline.data.spaces import Array
from marl_offline.processes import usable_cores
from marl_offline.rollout.behaviours import random_behaviour
from marl_offline.rollout.environments.adapters.base import Adapter
from marl_offline.rollout.environments.group import (
    Copy,
    Group,
    Maker,
    Timestep,
    callers_generators_kept,
)
from marl_offline.rollout.environments.interface import (
    Environment,
    Frame,
    require_one_size,
    stacked,
)
from marl_offline.rollout.environments.workers import Worker

FRAME_VALUES = 1 << 20  # large pictures get fewer copies, since whole episodes are held
SLOW_SECONDS = 1e-3  # a step that repays the start of other processes
TIMED_STEPS = 5
MAX_DEFAULT_WORKERS = 8


class Copies(Environment):
    def __init__(self, first: Adapter, make: Maker | None, workers: int | None) -> None:
        """`first` shows the spaces and the speed. It plays only if no more can be made."""
        self.team = self.everyone = first.team
        self.references, self.make, self.workers = first.references, make, workers
        fitting = FRAME_VALUES // (len(self.team) * self.team.observation_width)
        self.max_copies = max(1, min(first.copies, fitting)) if make else 1
        self.first = first
        self.groups: list[Group | Worker] = [] if make else [Group(lambda seed: first)]

    def reset(self, seeds: Sequence[int], with_state: bool = False) -> Frame:
        if self.make and not self.groups:
            self._start(self.make, len(seeds))
        self.timesteps: dict[int, Timestep] = {}
        return self._call("reset", dict(enumerate(seeds)), with_state, tuple(self.asked_figures))

    def step(self, actions: Array, running: Array) -> Frame:
        return self._call("step", {i: actions[i] for i in np.flatnonzero(running).tolist()})

    def render(self) -> Any:
        self.groups[0].send("render")
        return self.groups[0].receive()

    def close(self) -> None:
        if self.make and not self.groups:
            self.first.close()
        for group in self.groups if self.make else ():
            group.close()

    def _start(self, make: Maker, copies: int) -> None:
        workers = self.workers or 1
        if self.workers is None and copies > 1 and step_seconds(self.first) > SLOW_SECONDS:
            workers = min(usable_cores(), MAX_DEFAULT_WORKERS)
        workers = min(workers, copies)
        self.groups += [Group(make)] if workers == 1 else (Worker(make) for _ in range(workers))
        self.first.close()

    def _call(self, method: str, by_copy: dict[int, Any], *arguments: Any) -> Frame:
        for place, group in enumerate(self.groups):
            own = {i: value for i, value in by_copy.items() if i % len(self.groups) == place}
            group.send(method, own, *arguments)
        for group in self.groups:
            self.timesteps |= group.receive()
        return _frame([self.timesteps[index] for index in range(len(self.timesteps))])


def _frame(timesteps: list[Timestep]) -> Frame:
    *columns, figures, states = zip(*timesteps, strict=True)
    require_one_size(states)
    state = None if states[0] is None else np.array(states)
    fields: list[Any] = [*map(np.array, columns), stacked(figures), state]
    return Frame(*fields)


def step_seconds(adapter: Adapter) -> float:
    """The time of the quickest of a few random steps."""
    copy, act, rng = Copy(adapter), random_behaviour(adapter.team), np.random.default_rng(0)
    seconds: list[float] = []
    with callers_generators_kept():
        frame = _frame([copy.reset(0, with_state=False)])
        while len(seconds) < TIMED_STEPS and not frame.ended[0]:
            actions, started = act(frame, ~frame.ended, rng)[0], time.perf_counter()
            timestep = copy.step(actions)
            seconds.append(time.perf_counter() - started)
            frame = _frame([timestep])
    return min(seconds)
