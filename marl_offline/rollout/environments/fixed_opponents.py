"""An environment as one team sees it, in which the other agents follow a fixed policy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marl_offline.data.figures import combined
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError
from marl_offline.rollout.behaviours import find_behaviour
from marl_offline.rollout.environments.interface import Behaviour, Environment, Frame, stacked


class FixedOpponents(Environment):
    """A step lasts until one of the team is to move again, and earns the rewards on the way."""

    frame: Frame  # the latest, of everyone

    def __init__(self, whole: Environment, places: list[int]) -> None:
        self.whole, self.places = whole, places
        self.team, self.everyone = whole.team.part(places), whole.team
        self.max_copies, self.behaviours = whole.max_copies, whole.behaviours
        self.max_episode_steps, self.asked_figures = whole.max_episode_steps, whole.asked_figures

    def play_against(self, others: str) -> dict[str, str]:
        """Fix the behaviour of the other agents, and return how a dataset records it."""
        rest = [index for index in range(len(self.everyone)) if index not in self.places]
        self.opponents = FixedOpponents(self.whole, rest)
        self.begin_opponents, record = find_behaviour(others, self.opponents)
        return {key.replace("behaviour", "others"): value for key, value in record.items()}

    def behaviour(self, name: str) -> Behaviour:
        script, columns = self.whole.behaviour(name), self.team.action_columns
        return lambda _, running, rng: script(self.frame, running, rng)[:, self.places, :columns]

    def reset(self, seeds: Sequence[int], with_state: bool = False) -> Frame:
        self.frame = self.whole.reset(seeds, with_state)
        self.opponents_act, self.rng = (
            self.begin_opponents(),
            np.random.default_rng([*seeds, len(self.team)]),
        )
        self.rewards = np.zeros((len(seeds), len(self.team)))
        self.reports: list[dict[str, Array]] = []  # the figures since the team's last step
        self.over = np.zeros(len(seeds), bool)
        # What happens before the team's first move is reported with its first step.
        self._await_turn(~self.over)
        own = self._view()
        return replace(own, present=own.present & ~self.over[:, None])

    def step(self, actions: Array, running: Array) -> Frame:
        self._advance(actions, running & ~self.over)
        self._await_turn(running)
        rewards, self.rewards = self.rewards, np.zeros_like(self.rewards)
        return replace(self._view(), rewards=rewards, ended=self.over, figures=self._figures())

    def _figures(self) -> dict[str, Array]:
        moves, self.reports = stacked(self.reports), []
        return {
            name: combined(
                own.reshape(len(own), -1), np.array([len(own)]), self.rule(name)
            ).reshape(own.shape[1:])
            for name, own in moves.items()
        }

    def render(self) -> Any:
        return self.whole.render()

    def close(self) -> None:
        self.whole.close()

    def _view(self) -> Frame:
        return self.frame.of_agents(self.places, self.everyone, self.team)

    def _advance(self, actions: Array, moving: Array) -> None:
        self.opponents.frame = self.frame
        theirs = self.opponents_act(self.opponents._view(), moving, self.rng)
        shape = (len(moving), len(self.everyone), self.everyone.action_columns)
        joint = np.zeros(shape, np.result_type(actions, theirs))
        joint[:, self.places, : actions.shape[2]] = actions
        joint[:, self.opponents.places, : theirs.shape[2]] = theirs
        frame = self.frame = self.whole.step(joint, moving)
        self.rewards += np.where(moving[:, None], frame.rewards[:, self.places], 0)
        figures = self._view().figures if frame.figures else {}
        self.reports.append({k: np.where(moving[:, None], v, np.nan) for k, v in figures.items()})
        self.over = self.over | moving & (frame.ended | frame.terminals[:, self.places].all(1))

    def _await_turn(self, running: Array) -> None:
        no_actions = np.zeros((len(running), len(self.team), 0), int)
        for _ in range(self.max_episode_steps + 1):
            waiting = running & ~self.over & ~self.frame.present[:, self.places].any(1)
            if self.whole.lockstep or not waiting.any():
                return
            self._advance(no_actions, waiting)
        raise InputError(
            f"{self.team.names} got no turn within max_episode_steps={self.max_episode_steps}."
        )
