"""Copies of a PettingZoo parallel environment."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from marl_offline.data.spaces import Array
from marl_offline.data.values import MASK_KEY, pack_masks, pack_observations, unpack_action
from marl_offline.rollout.interface import Environment, Frame
from marl_offline.rollout.spaces import team_of


class PettingZoo(Environment):
    def __init__(self, first: Any, make: Callable[[], Any] | None) -> None:
        self.envs, self.make = [first], make
        self.team = team_of(first, first.possible_agents)
        self.max_copies = 32 if make else 1

    def reset(self, seeds: Sequence[int]) -> Frame:
        while self.make and len(self.envs) < len(seeds):
            self.envs.append(self.make())
        self.rows = []
        for env, seed in zip(self.envs, seeds, strict=False):
            observations, infos = env.reset(seed=seed)
            self.rows.append(self._row(env, observations, {}, {}, {}, infos))
        return self._frame()

    def step(self, actions: Array, running: Array) -> Frame:
        for index in np.flatnonzero(running):
            env, pairs = self.envs[index], zip(self.team.agents, actions[index], strict=True)
            joint = {
                a.name: unpack_action(a, action) for a, action in pairs if a.name in env.agents
            }
            self.rows[index] = self._row(env, *env.step(joint))
        return self._frame()

    def _row(self, env: Any, seen: Any, rewards: Any, terminated: Any, _: Any, infos: Any) -> tuple:
        ended = not env.agents
        seen = {name: value for name, value in seen.items() if ended or name in env.agents}
        masks = {name: info[MASK_KEY] for name, info in infos.items() if MASK_KEY in info}
        terminals = [bool(terminated.get(name)) for name in self.team.names]
        if ended and all(terminated.values()):
            terminals = [True] * len(self.team)
        return (
            *pack_observations(self.team, seen),
            pack_masks(self.team, seen, masks),
            [rewards.get(name, 0.0) for name in self.team.names],
            terminals,
            ended,
        )

    def _frame(self) -> Frame:
        observations, present, legal, *outcome = map(np.array, zip(*self.rows, strict=True))
        return Frame(observations, present, legal, None, *outcome)

    def close(self) -> None:
        for env in self.envs if self.make else ():
            env.close()
