"""Small environments whose right answers are known."""

import os
import random
import signal
import time
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def line(width=1):
    return spaces.Box(-np.inf, np.inf, (width,))


class Scheduled(ParallelEnv):
    """Agents see the time, earn 1 a step, and come and go by `{name: (first, last, flag)}`."""

    def __init__(self, schedule):
        self.schedule, self.possible_agents = schedule, list(schedule)

    def observation_space(self, agent):
        return line()

    def action_space(self, agent):
        return spaces.Discrete(2)

    def _seen(self):
        self.agents = [a for a, (first, last, _) in self.schedule.items() if first <= self.t < last]
        return {
            a: [self.t] for a, (first, last, _) in self.schedule.items() if first <= self.t <= last
        }

    def reset(self, seed=None, options=None):
        self.t = 0
        return self._seen(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        seen = self._seen()
        flags = (
            {a: self.schedule[a][1:] == (self.t, flag) for a in seen}
            for flag in ("terminated", "truncated")
        )
        return seen, dict.fromkeys(actions, 1.0), *flags, {}


class Sampled(ParallelEnv):
    """Random observations of given spaces. It checks each action against its space and mask."""

    def __init__(self, observations, actions, masks=None, reward=0.0):
        self.possible_agents = list(range(len(actions)))
        self.observations, self.actions, self.masks = observations, actions, masks
        self.reward = reward

    def observation_space(self, agent):
        return self.observations[agent]

    def action_space(self, agent):
        return self.actions[agent]

    def _seen(self):
        return {agent: self.observations[agent].sample() for agent in self.possible_agents}

    def _infos(self):
        return {agent: {"action_mask": mask} for agent, mask in enumerate(self.masks or ())}

    def reset(self, seed=None, options=None):
        for space in self.observations:
            space.seed(seed)
        self.agents, self.t = self.possible_agents, 0
        return self._seen(), self._infos()

    def step(self, actions):
        for agent, action in actions.items():
            assert self.actions[agent].contains(action), action
            if self.masks:
                assert all(m[a] for m, a in zip(self.masks[agent], action, strict=True))
        self.t += 1
        rewards, *flags = (dict.fromkeys(actions, x) for x in (self.reward, False, self.t == 3))
        return self._seen(), rewards, *flags, self._infos()


class Coins:
    """A PyMARL task on the global generators: won by a lucky toss, or stopped after 4 steps."""

    def __init__(self, seed=None, pause=0.0, stop_at=None, fault=None):
        self.own = np.random.default_rng(seed)
        self.pause, self.stop_at, self.fault, self.episodes = pause, stop_at, fault, 0
        np.random.seed(seed)

    def get_env_info(self):
        return {"obs_shape": 3, "n_actions": 3, "n_agents": 2, "episode_limit": 4}

    def reset(self):
        self.t, self.episodes = 0, self.episodes + 1
        if self.episodes == self.stop_at:
            os.kill(os.getpid(), getattr(signal, self.fault))

    def get_obs(self):
        return [[np.random.rand(), random.random(), self.own.random()] for _ in range(2)]

    def get_state(self):
        return [self.t]

    def get_avail_actions(self):
        return [[1, 1, 0], [0, 1, 1]]

    def step(self, actions):
        assert actions[0] != 2 and actions[1] != 0
        time.sleep(self.pause)
        self.t += 1
        won = np.random.rand() < 0.2
        return float(won), won or self.t == 4, {"battle_won": won}

    def close(self):
        pass


class Fragile(Coins):
    """Takes its fault from the process, so that a repeated command has the same arguments."""

    def __init__(self):
        super().__init__(0, fault=os.environ.get("FAULT"), stop_at=3 * ("FAULT" in os.environ))

    def get_obs(self):
        return np.random.rand(2, 3)


class Warehouse(gymnasium.Env):
    """A tuple-style team that reports its step limit as `terminated`."""

    max_steps = 3
    observation_space = spaces.Tuple([line(1), line(2)])
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])

    def __init__(self, length):
        self.length = length

    def reset(self, seed=None, options=None):
        self.t = 0
        return ([0], [0, 0]), {}

    def step(self, actions):
        self.t += 1
        return ([1], [1, 1]), [1, 3], self.t == self.length, False, {}


class Limbs:
    """MujocoMulti's interface: continuous, with old gym's spaces and a simulator's own noise."""

    def __init__(self, batch_size=None, **kwargs):
        self.limit, self.rng = kwargs["env_args"]["episode_limit"], np.random.default_rng()
        self.wrapped_env = SimpleNamespace(seed=self._seed_simulator)

    def _seed_simulator(self, seed):
        self.rng = np.random.default_rng(seed)

    def get_env_info(self):
        highs = np.float32([0.5, 0.5]), np.float32([1])
        boxes = tuple(SimpleNamespace(low=-high, high=high) for high in highs)
        sizes = {"obs_shape": 3, "n_actions": 2, "n_agents": 2, "episode_limit": self.limit}
        return sizes | {"action_spaces": boxes, "actions_dtype": np.float32}

    def reset(self, **kwargs):
        self.t = 0

    def get_obs(self):
        return list(self.rng.random((2, 3)))

    def get_state(self, team=None):
        return np.zeros(4)

    def get_avail_actions(self):
        return np.ones((2, 2))

    def step(self, actions):
        self.t += 1
        ended = self.t == self.limit
        reward = actions[0][0] + actions[0][1] + actions[1][0]
        return reward, ended, {"episode_limit": True} if ended else {}

    def close(self):
        raise NotImplementedError


class Starts:
    def __init__(self, inner=None):
        self.rng, self.inner = np.random.default_rng(), inner

    def generate(self):
        return self.inner.generate() if self.inner else self.rng.random()


class Capabilities(Coins):
    """SMACv2's wrapper: only `**kwargs`, a config that it writes into, and unseeded starts."""

    def __init__(self, **kwargs):
        kwargs.pop("capability_config")["start_positions"]["env_key"] = "start_positions"
        self.env_key_to_distribution_map = {"start_positions": Starts(Starts())}
        super().__init__(**kwargs)

    def reset(self):
        super().reset()
        self.start = self.env_key_to_distribution_map["start_positions"].generate()

    def get_state(self):
        return [self.start]


class NeedsSeed(Coins):
    def __init__(self, **kwargs):
        super().__init__(kwargs["seed"])


class Seedless(Fragile):
    """Hands its arguments to a class that has no seed."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
