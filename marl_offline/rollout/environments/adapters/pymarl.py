"""PyMARL's `MultiAgentEnv` interface, which SMAC, SMACv2 and MujocoMulti use."""

import inspect
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from marl_offline.data.spaces import ActionSpace, Box, Discrete
from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters.base import Adapter, Moment


def takes_seed(factory: Callable[..., Any]) -> bool:
    """PyMARL's `reset` has no seed: a simulator such as StarCraft II gets one when it is made."""
    parameters = inspect.signature(factory).parameters.values()
    return any(one.name == "seed" or one.kind is one.VAR_KEYWORD for one in parameters)


def make_seeded(factory: Callable[..., Any], seed: int) -> Any:
    """Only a call can tell whether `**kwargs` lead to something that has a seed."""
    try:
        return factory(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument 'seed'" not in str(error):
            raise
    return factory()


def _action_space(space: Any) -> ActionSpace:
    """These tasks declare spaces of the old gym, whose classes are not Gymnasium's."""
    # Training alone loads no Gymnasium.
    from marl_offline.rollout.environments.spaces import action_space, from_old_gym

    if not hasattr(space, "low") and type(space).__name__ != "Discrete":
        raise InputError(f"PyMARL actions of the kind {type(space).__name__} are not supported.")
    return action_space(from_old_gym(space))


def _reseed(distributions: Iterable[Any], rng: np.random.Generator) -> None:
    """SMACv2 draws teams and starts from unseeded generators, in nested distributions."""
    for distribution in distributions:
        if hasattr(distribution, "rng"):
            distribution.rng = rng
        _reseed([part for part in vars(distribution).values() if hasattr(part, "generate")], rng)


class PyMarl(Adapter):
    copies = 4  # each may be a StarCraft II process

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        info = env.get_env_info()
        self.limit = info["episode_limit"]
        seen = Box(shape=tuple(np.ravel(info["obs_shape"]).tolist()))
        actions = [_action_space(space) for space in info.get("action_spaces", ())]
        if not any(isinstance(space, Box) for space in actions):  # masks cover all `n_actions`
            actions = [Discrete(n=info["n_actions"])] * info["n_agents"]
        self.team = Team.unnamed([(seen, action) for action in actions])
        self.continuous = self.team.action_kind == "continuous"

    def reset(self, seed: int) -> Moment:
        distributions = getattr(self.env, "env_key_to_distribution_map", {})
        _reseed(distributions.values(), np.random.default_rng(seed))
        if hasattr(getattr(self.env, "wrapped_env", None), "seed"):
            self.env.wrapped_env.seed(seed)  # MujocoMulti passes no seed on to its simulator
        self.env.reset()
        self.steps = 0
        return self._moment()

    def step(self, actions: dict[str, Any]) -> Moment:
        names = self.team.names
        reward, ended, info = self.env.step(self._joint([actions[name] for name in names]))
        self.steps += 1
        moment = self._moment()
        moment.rewards = dict(zip(names, np.broadcast_to(reward, len(names)), strict=True))
        moment.ended, moment.won = bool(ended), float(info.get("battle_won", math.nan))
        moment.info = info
        # SMAC flags its limit only with `continuing_episode`, so the steps are counted too.
        timed_out = info.get("episode_limit", self.steps >= self.limit and moment.won != 1)
        moment.terminated = names if ended and not timed_out else ()
        return moment

    def _joint(self, actions: list[Any]) -> Any:
        """One row for each agent. PyMARL pads the continuous actions of narrower agents."""
        if self.continuous:
            width = self.team.action_columns
            actions = [np.pad(own.ravel(), (0, width - own.size)) for own in actions]
        return np.array(actions)

    def _moment(self) -> Moment:
        names = self.team.names
        seen = dict(zip(names, self.env.get_obs(), strict=True))
        if self.continuous:
            return Moment(seen, {})
        return Moment(seen, dict(zip(names, self.env.get_avail_actions(), strict=True)))

    def state(self) -> Any:
        return self.env.get_state()

    def render(self) -> Any:
        """The interface has no way to ask for a picture."""
        return None

    def close(self) -> None:
        with suppress(NotImplementedError):  # as MujocoMulti leaves it
            self.env.close()
