"""One copy of another library's environment, behind a common interface."""

from typing import Any

from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters.base import Adapter


def adapt(env: Any) -> Adapter:
    import gymnasium
    from pettingzoo import AECEnv, ParallelEnv

    from marl_offline.rollout.environments.adapters.pettingzoo import Parallel, TurnBased
    from marl_offline.rollout.environments.adapters.pymarl import PyMarl

    if isinstance(env, ParallelEnv):
        return Parallel(env)
    if isinstance(env, AECEnv):
        return TurnBased(env)
    if isinstance(env, gymnasium.Env):
        return _adapt_gymnasium(env)
    if hasattr(env, "get_env_info"):
        return PyMarl(env)
    if "vmas" in _packages(env):
        raise InputError("Name a VMAS scenario as vmas:NAME, or your own as vmas:MODULE.Class.")
    raise InputError(
        f"A {type(env).__name__} is not a PettingZoo, Gymnasium or PyMARL environment."
    )


def _adapt_gymnasium(env: Any) -> Adapter:
    from gymnasium import spaces

    from marl_offline.rollout.environments.adapters.gymnasium import (
        Foraging,
        SingleAgent,
        TupleTeam,
    )
    from marl_offline.rollout.environments.adapters.rware import Warehouse
    from marl_offline.rollout.environments.adapters.smaclite import SmacLite

    if not isinstance(env.action_space, spaces.Tuple):
        return SingleAgent(env)
    known = {"lbforaging": Foraging, "rware": Warehouse, "smaclite": SmacLite}
    found = (known[package] for package in _packages(env.unwrapped) if package in known)
    return next(found, TupleTeam)(env)


def _packages(env: Any) -> list[str]:
    """Those that define an environment's class and its bases."""
    return [base.__module__.partition(".")[0] for base in type(env).__mro__]
