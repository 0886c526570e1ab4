"""Gymnasium's single-agent tasks, and those that hold a team in Tuple spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces

from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters.base import Adapter, Moment, mask_in
from marl_offline.rollout.environments.spaces import action_space, observation_space

# D4RL's returns of a random and an expert policy
D4RL_RETURNS = {
    "Hopper": (-20.272305, 3234.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Walker2d": (1.629008, 4592.3),
    "Ant": (-325.6, 3879.7),
}


class SingleAgent(Adapter):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        own = observation_space(env.observation_space), action_space(env.action_space)
        self.team = Team.unnamed([own])
        (self.name,) = self.team.names
        if env.spec and not env.spec.namespace and env.spec.name in D4RL_RETURNS:
            random, expert = D4RL_RETURNS[env.spec.name]
            source = f"D4RL {env.spec.name.lower()}"
            self.references = {"source": source, "random": random, "expert": expert}

    def reset(self, seed: int) -> Moment:
        seen, info = self.env.reset(seed=seed)
        return Moment({self.name: seen}, {self.name: mask_in(info)})

    def step(self, actions: dict[str, Any]) -> Moment:
        name = self.name
        seen, reward, terminated, truncated, info = self.env.step(actions[name])
        gone, ended = [name] if terminated else [], bool(terminated or truncated)
        return Moment({name: seen}, {name: mask_in(info)}, {name: reward}, gone, ended, info=info)


class TupleTeam(Adapter):
    """Rewards and flags are one for the team, or one for each agent."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        seen, taken = env.observation_space, env.action_space
        if not isinstance(seen, spaces.Tuple) or len(seen) != len(taken):
            raise InputError("Tuple actions need a Tuple observation with one part for each agent.")
        pairs = zip(map(observation_space, seen), map(action_space, taken), strict=True)
        self.team = Team.unnamed(list(pairs))

    def reset(self, seed: int) -> Moment:
        self.steps = 0
        return Moment(self._by_name(self.env.reset(seed=seed)[0]), self._masks())

    def step(self, actions: dict[str, Any]) -> Moment:
        seen, *outcome, info = self.env.step(tuple(actions[name] for name in self.team.names))
        rewards, terminated, truncated = (np.broadcast_to(x, len(self.team)) for x in outcome)
        self.steps += 1
        ended = bool(np.logical_or(terminated, truncated).all())
        gone = self.team.names if terminated.all() and not self._out_of_time() else []
        return Moment(
            self._by_name(seen), self._masks(), self._by_name(rewards), gone, ended, info=info
        )

    def _by_name(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.team.names, values, strict=True))

    def _masks(self) -> dict[str, Any]:
        return {}

    def _out_of_time(self) -> bool:
        """Such tasks often report their own step limit as `terminated`."""
        return self.steps == getattr(self.env.unwrapped, "max_steps", None)


class Foraging(TupleTeam):
    def reset(self, seed: int) -> Moment:
        for player in self.env.unwrapped.players:
            player.position = None  # or the start would depend on where the last episode ended
        return super().reset(seed)

    def render(self) -> Any:
        return self.env.unwrapped.render("rgb_array")  # it ignores its `render_mode`

    def _masks(self) -> dict[str, Any]:
        task = self.env.unwrapped
        moves = ([move.value for move in task._valid_actions[player]] for player in task.players)
        choices = self.team.agents[0].action.width
        return self._by_name(np.bincount(legal, minlength=choices) for legal in moves)

    def _out_of_time(self) -> bool:
        return bool(self.env.unwrapped.field.any())
