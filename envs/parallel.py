"""A PettingZoo face for one copy of a batched task."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ByAgent = dict[str, Any]


class ParallelTask(ParallelEnv):
    def __init__(self, task: Any, name: str) -> None:
        self.task = task
        self.metadata = {"name": name, "render_modes": ["rgb_array"]}
        self.render_mode = task.render_mode
        self.possible_agents = list(task.possible_agents)
        self.observation_spaces = {a: task.observation_space(a) for a in self.possible_agents}
        self.action_spaces = {a: task.action_space(a) for a in self.possible_agents}
        self.rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.frame = self.task.reset([int(self.rng.integers(2**32)) if seed is None else seed])
        return self._observations(), self._infos()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        joint = np.array([self._allowed(agent, actions[agent]) for agent in self.agents])
        self.frame = self.task.step(joint.reshape(1, len(self.agents), -1))
        terminated, truncated = (
            bool(self.frame.get(flag, [False])[0]) for flag in ("terminated", "truncated")
        )
        result: tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent] = (
            self._observations(),
            self._by_agent(self.frame["rewards"][0].tolist()),
            dict.fromkeys(self.agents, terminated),
            dict.fromkeys(self.agents, truncated),
            self._infos(),
        )
        if terminated or truncated:
            self.agents = []
        return result

    def state(self) -> np.ndarray:
        return self.frame.get("state", self.frame["observations"])[0].ravel()

    def render(self) -> np.ndarray | None:
        return self.task.render() if self.render_mode else None

    def _observations(self) -> ByAgent:
        seen = self._by_agent(self.frame["observations"][0])
        return {a: flat.reshape(self.observation_spaces[a].shape) for a, flat in seen.items()}

    def _infos(self) -> ByAgent:
        infos: ByAgent = {agent: {} for agent in self.possible_agents}
        for index, info in enumerate(infos.values()):
            if "legal" in self.frame:
                info["action_mask"] = self.frame["legal"][0, index].astype(np.int8)
            if "won" in self.frame:
                info["won"] = bool(self.frame["won"][0])
            for name, values in self.frame.get("figures", {}).items():
                if values.ndim == 1:  # the whole team's
                    info.setdefault("figures", {})[name] = float(values[0])
                else:
                    info[name] = float(values[0, index])
        return infos

    def _allowed(self, agent: str, action: Any) -> Any:
        """As in mpe2, a continuous action is clipped and an unknown discrete one is refused."""
        space, values = self.action_spaces[agent], np.ravel(action)
        if isinstance(space, spaces.Box):
            is_numeric = values.dtype.kind in "biuf" and not np.isnan(values).any()
            if is_numeric and values.size == space.low.size:
                return values.reshape(space.shape).clip(space.low, space.high)
        elif space.contains(action):
            return action
        raise ValueError(f"The action {action!r} of {agent} is not in {space}.")

    def _by_agent(self, values: Any) -> ByAgent:
        return dict(zip(self.possible_agents, values, strict=True))
