"""Small batched tasks for learning online."""

import numpy as np
from gymnasium import spaces

ACTIONS = {
    "discrete": (spaces.Discrete(4), spaces.Discrete(3)),
    "continuous": (spaces.Box(-1, 1, (2,)), spaces.Box(0, 10, (1,))),
    "multi_discrete": (spaces.MultiDiscrete([3, 2]), spaces.Discrete(3)),
}
MASKED = 1  # a first choice that `Ragged` never allows


class Ragged:
    """Unequal agents with masks, absences and a state, in episodes that end in either way."""

    def __init__(self, kind="discrete", names=("left", "right")):
        self.kind, self.possible_agents = kind, list(names)
        self.order = [("left", "right").index(name) for name in names]

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (3 if agent == "left" else 2,))

    def action_space(self, agent):
        return ACTIONS[self.kind][agent == "right"]

    def _seen(self):
        seen = self.rng.normal(size=(self.copies, 2, 3)).astype("f") * [[1, 1, 1], [1, 1, 0]]
        present = self.rng.random((self.copies, 2)) < [1, 0.8]
        values = {"observations": seen.astype("f"), "present": present}
        if self.kind != "continuous":
            slots = {"discrete": [[1] * 4, [1, 1, 1, 0]]}.get(self.kind)
            legal = np.array(slots or [[1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0, 0]], bool)
            legal[:, MASKED] = False
            values["legal"] = np.tile(legal, (self.copies, 1, 1))
        values = {name: array[:, self.order] for name, array in values.items()}
        return values | {"state": self.rng.normal(size=(self.copies, 4)).astype("f")}

    def reset(self, seeds):
        self.rng, self.copies, self.t = np.random.default_rng(seeds[0]), len(seeds), 0
        return self._seen()

    def step(self, actions):
        assert self.kind == "continuous" or (actions[..., 0] != MASKED).all()
        self.t += 1
        ends = {"terminated": self.rng.random(self.copies) < 0.2}
        ends["truncated"] = np.full(self.copies, self.t == 5)
        return self._seen() | ends | {"rewards": actions[..., 0] + [[1.0, 2.0]] * self.copies}


class Signal:
    """Two agents see a side, and are paid one step later for each that pushed towards it.

    The script `timid` mostly pushes away.
    """

    possible_agents = ("a", "b")
    behaviours = ("timid",)

    def __init__(self, continuous=False):
        self.continuous = continuous

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (3,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(2)

    def _seen(self):
        seen = np.stack([self.side, np.full_like(self.side, self.t), self.earned], -1)
        return {"observations": np.repeat(seen[:, None], 2, 1).astype("f")}

    def reset(self, seeds):
        self.side = np.random.default_rng(seeds[0]).choice([-1.0, 1.0], len(seeds))
        self.t, self.earned = 0, np.zeros(len(seeds))
        return self._seen()

    def step(self, actions):
        pushes = actions[..., 0] if self.continuous else 2 * actions[..., 0] - 1
        rewards = np.repeat(self.earned[:, None], 2, 1)
        self.t, self.earned = self.t + 1, pushes.mean(1) * self.side
        return self._seen() | {"rewards": rewards, "terminated": np.full(len(pushes), self.t == 2)}

    def behaviour(self, name):
        return lambda seen, rng: (seen[..., :1] < 0).astype(int)


class Drift:
    """A walker is blown about a corridor, and is paid for staying near its middle.

    It sees its cell one-hot, so a cell that the expert never reaches teaches nothing.
    """

    CELLS = 15
    possible_agents = ("walker",)

    def observation_space(self, agent):
        return spaces.Discrete(self.CELLS)

    def action_space(self, agent):
        return spaces.Discrete(3, start=-1)

    def _seen(self):
        return {"observations": np.eye(self.CELLS, dtype="f")[self.cell][:, None]}

    def reset(self, seeds):
        self.rng, self.t = np.random.default_rng(seeds[0]), 0
        self.cell = np.full(len(seeds), self.CELLS // 2)
        return self._seen()

    def step(self, actions):
        gust = self.rng.choice([-5, 0, 5], len(actions), p=[0.03, 0.94, 0.03])
        self.cell = (self.cell + actions[:, 0, 0] - 1 + gust).clip(0, self.CELLS - 1)
        self.t += 1
        rewards = (self.cell == self.CELLS // 2)[:, None] * 1.0
        return self._seen() | {"rewards": rewards, "truncated": np.full(len(actions), self.t == 30)}


def to_the_middle(observations):
    return {"walker": np.sign(Drift.CELLS // 2 - observations["walker"])}


def stand_still(observations):
    return dict.fromkeys(observations, 0)
