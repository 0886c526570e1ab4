"""PyMARL's `MultiAgentEnv` interface, which SMAC uses."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team
from marl_offline.rollout.adapters.base import Adapter, Moment


def takes_seed(factory: Callable[..., Any]) -> bool:
    """PyMARL's `reset` has no seed: a simulator such as StarCraft II gets one when it is made."""
    return "seed" in inspect.signature(factory).parameters


class PyMarl(Adapter):
    copies = 4  # each may be a StarCraft II process

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        info = env.get_env_info()
        self.limit = info["episode_limit"]
        seen = Box(shape=tuple(np.ravel(info["obs_shape"]).tolist()))
        self.team = Team.unnamed([(seen, Discrete(n=info["n_actions"]))] * info["n_agents"])

    def reset(self, seed: int) -> Moment:
        self.env.reset()
        self.steps = 0
        return self._moment()

    def step(self, actions: dict[str, Any]) -> Moment:
        names = self.team.names
        reward, ended, info = self.env.step(np.array([actions[name] for name in names]))
        self.steps += 1
        moment = self._moment()
        moment.rewards = dict(zip(names, np.broadcast_to(reward, len(names)), strict=True))
        moment.ended, moment.won = bool(ended), float(info.get("battle_won", math.nan))
        # SMAC flags its limit only with `continuing_episode`, so the steps are counted too.
        timed_out = info.get("episode_limit", self.steps >= self.limit and moment.won != 1)
        moment.terminated = names if ended and not timed_out else ()
        return moment

    def _moment(self) -> Moment:
        seen, masks = (
            dict(zip(self.team.names, values, strict=True))
            for values in (self.env.get_obs(), self.env.get_avail_actions())
        )
        return Moment(seen, masks)

    def state(self) -> Any:
        return self.env.get_state()

    def render(self) -> Any:
        """The interface has no way to ask for a picture."""
        return None
