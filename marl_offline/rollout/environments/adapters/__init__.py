"""One copy of another library's environment, behind a common interface."""

from typing import Any

from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters.base import Adapter


def adapt(env: Any) -> Adapter:
    import gymnasium
    from pettingzoo import AECEnv, ParallelEnv

    from marl_offline.rollout.environments.adapters.gymnasium import adapt_gymnasium
    from marl_offline.rollout.environments.adapters.pettingzoo import Parallel, TurnBased
    from marl_offline.rollout.environments.adapters.pymarl import PyMarl

    if isinstance(env, ParallelEnv):
        return Parallel(env)
    if isinstance(env, AECEnv):
        return TurnBased(env)
    if isinstance(env, gymnasium.Env):
        return adapt_gymnasium(env)
    if hasattr(env, "get_env_info"):
        return PyMarl(env)
    raise InputError(
        f"A {type(env).__name__} is not a PettingZoo, Gymnasium or PyMARL environment."
    )
