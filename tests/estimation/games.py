"""Small games for two agents with two actions each, and their exact values."""

from dataclasses import dataclass

import numpy as np
import torch

import marl_offline as mo
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import TeamSpec

QUICK = {"steps": 200, "hidden": [32], "learning_rate": 0.03, "threads": 1}
QUICK |= {"model": {"steps": 400, "hidden": [32, 32], "learning_rate": 0.02, "play": 40_000}}


class Lookup(Deployable):
    """Takes the `[state, agent]` actions of a table, in one-hot states."""

    def __init__(self, layout, table):
        super().__init__(table=table)
        self.table = torch.tensor(table)

    def act(self, steps, noise):
        states = steps.observations[..., : len(self.table)].argmax(-1)
        return self.table[states, torch.arange(states.shape[-1])]


def policy_from(team, make_actor, **layout):
    layout = TeamSpec(team, **layout)
    return mo.Policy(layout, Scaling(team, 0, standardise=False), make_actor(layout), {})


def lookup(team, table):
    return policy_from(team, lambda layout: Lookup(layout, np.asarray(table).tolist()))


@dataclass
class Game:
    """Joint actions are numbered `2 a_0 + a_1`. One state beyond the last is terminal."""

    rewards: np.ndarray  # [state, joint action], before noise
    moves: np.ndarray  # [state, joint action, next state]
    limit: int

    @classmethod
    def random(cls, seed, ending, limit=3, states=3):
        rng = np.random.default_rng(seed)
        moves = rng.dirichlet(np.ones(states), (states, 4)) * (1 - ending)
        moves = np.concatenate([moves, np.full((states, 4, 1), ending)], -1)
        return cls(100 + 30 * rng.normal(size=(states, 4)), moves, limit)

    @property
    def team(self):
        return Team.unnamed([(Box(shape=(len(self.rewards),)), Discrete(n=2))] * 2)

    def value(self, table):
        """By backward induction, from a uniform start."""
        chosen, value = (range(len(table)), np.dot(table, [2, 1])), np.zeros(len(table))
        for _ in range(self.limit):
            value = self.rewards[chosen] + self.moves[chosen][:, :-1] @ value
        return value.mean()

    def log(self, episodes, behaviour, seed=0, cut=0.0):
        """`behaviour` has the chance of each joint action. A share of the steps `cut` the log."""
        rng, count = np.random.default_rng(seed), len(self.rewards)
        rows, lengths, endings = [], [], []
        for _ in range(episodes):
            state, length, ending = rng.integers(count), 0, None
            while ending is None:
                joint = np.searchsorted(np.cumsum(behaviour), rng.random())
                rows.append((state, joint, self.rewards[state, joint] + rng.normal()))
                state = np.searchsorted(self.moves[state, joint].cumsum(), rng.random())
                length += 1
                if state == count or length == self.limit:
                    ending = Ending.TERMINAL if state == count else Ending.TIMEOUT
                elif rng.random() < cut:
                    ending = Ending.CUT
            rows.append((state % count, 0, 0))
            lengths.append(length)
            endings.append(ending)
        states, joints, rewards = map(np.array, zip(*rows, strict=True))
        return build_dataset(
            self.team,
            lengths=lengths,
            endings=endings,
            observations=np.eye(count)[states][:, None].repeat(2, 1),
            actions=np.stack(np.divmod(joints, 2), 1)[..., None],
            rewards=rewards[:, None] * [0.5, 1.5],  # the team's is their mean
        )
