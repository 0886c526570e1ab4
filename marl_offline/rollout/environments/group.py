"""The copies of an environment that live in one process."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from marl_offline.data.spaces import Array
from marl_offline.data.values import pack_masks, pack_observations, unpack_action
from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters.base import Adapter, Moment
from marl_offline.rollout.environments.infos import figures_in

Timestep = tuple[Any, ...]  # one copy's part of each field of a `Frame`
Maker = Callable[[int], Adapter]  # makes a copy, given the seed of its first episode
SPARE_GENERATOR = np.random.MT19937(0)


@contextmanager
def callers_generators_kept() -> Iterator[None]:
    """Whatever an environment draws from the global generators, or seeds them with, is undone."""
    numpy, python = get_bit_generator(), random.getstate()
    set_bit_generator(SPARE_GENERATOR)
    try:
        yield
    finally:
        set_bit_generator(numpy)
        random.setstate(python)


class Copy:
    """Many tasks draw from the global generators, so each copy swaps in its own."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter, self.team = adapter, adapter.team

    def reset(self, seed: int, with_state: bool, figures: tuple[str, ...] = ()) -> Timestep:
        self.asked_figures = figures
        self.with_state, self.terminals = with_state, np.zeros(len(self.team), bool)
        self.numpy = np.random.MT19937([seed, 1])
        set_bit_generator(self.numpy)
        random.seed(seed)
        return self._timestep(self.adapter.reset(seed))

    def step(self, actions: Array) -> Timestep:
        set_bit_generator(self.numpy)
        random.setstate(self.python)
        moves = zip(self.team.agents, actions, self.present, strict=True)
        joint = {agent.name: unpack_action(agent, action) for agent, action, here in moves if here}
        return self._timestep(self.adapter.step(joint))

    def _timestep(self, moment: Moment) -> Timestep:
        team = self.team
        observations, present = pack_observations(team, moment.observations)
        gone = np.array([name in moment.terminated for name in team.names])
        self.terminals = (self.terminals & ~present) | gone
        self.present = present if gone.all() else present & ~gone
        legal = pack_masks(team, moment.observations, moment.masks)
        rewards = np.array([moment.rewards.get(name, 0.0) for name in team.names], float).ravel()
        state = self._state() if self.with_state else None
        self.python = random.getstate()
        outcome = (
            rewards,
            self.terminals,
            moment.ended,
            figures_in(moment, team.names, self.asked_figures),
        )
        return observations, self.present, legal, *outcome, state

    def _state(self) -> Array | None:
        state = self.adapter.state()
        try:
            return None if state is None else _real(np.array(state)).ravel()
        except TypeError, ValueError:
            raise InputError(
                "The environment's state() is not an array of numbers. Set store_state=false."
            ) from None


def _real(values: Array) -> Array:
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


class Group:
    """Copies by their number. `send` and `receive` are apart, so that groups can work at once."""

    def __init__(self, make: Maker) -> None:
        self.make = make
        self.copies: dict[int, Copy] = {}

    def send(self, method: str, *arguments: Any) -> None:
        with callers_generators_kept():
            self.answer = getattr(self, method)(*arguments)

    def receive(self) -> Any:
        return self.answer

    def reset(self, seeds: dict[int, int], *wanted: Any) -> dict[int, Timestep]:
        for index in sorted(seeds.keys() - self.copies.keys()):
            set_bit_generator(np.random.MT19937(seeds[index]))
            random.seed(seeds[index] + 1)
            adapter = self.make(seeds[index])
            if any(adapter.env is copy.adapter.env for copy in self.copies.values()):
                raise InputError("The function for `env` must make a new environment every time.")
            self.copies[index] = Copy(adapter)
        return {index: self.copies[index].reset(seed, *wanted) for index, seed in seeds.items()}

    def step(self, actions: dict[int, Array]) -> dict[int, Timestep]:
        return {index: self.copies[index].step(own) for index, own in actions.items()}

    def render(self) -> Any:
        return self.copies[0].adapter.render()

    def close(self) -> None:
        for copy in self.copies.values():
            copy.adapter.close()
