"""Opens an environment that is given by name, as an instance or as a factory."""

import json
import traceback
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from marl_offline.data.io.public import lookalike_warnings
from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters import adapt
from marl_offline.rollout.environments.adapters.base import Adapter
from marl_offline.rollout.environments.adapters.pymarl import PyMarl, make_seeded, takes_seed
from marl_offline.rollout.environments.copies import Copies
from marl_offline.rollout.environments.fixed_opponents import FixedOpponents
from marl_offline.rollout.environments.group import callers_generators_kept
from marl_offline.rollout.environments.interface import Environment
from marl_offline.rollout.environments.names import (
    Factory,
    built_in_names,
    find_factory,
    package_version,
)
from marl_offline.rollout.environments.options import EnvOptions

__all__ = ["Environment", "built_in_names", "open_environment", "version_warnings"]
SET_UP = ("env_version", "env_args", "team", "others", "others_sha256")


def open_environment(
    env: Any, arguments: Mapping[str, Any], options: EnvOptions | None = None
) -> Environment:
    """`env` is a name, an instance, or a function that makes an instance from `arguments`."""
    from marl_offline.rollout.environments.batched import (
        Batched,  # training alone loads no Gymnasium
    )

    options, name = options or EnvOptions(), env if isinstance(env, str) else None
    factory = find_factory(name) if name is not None else env if callable(env) else None
    if not factory and (arguments or max(options.env_copies or 1, options.env_workers or 1) > 1):
        raise InputError(
            "env_args, env_copies and env_workers need the name of an environment, or a function "
            "that makes one."
        )
    with callers_generators_kept():
        first = _make(name or "the environment", factory, arguments) if factory else env
    # A factory may hold what no other process can take, so it stays here unless told.
    workers = options.env_workers or (None if name else 1)
    environment: Environment
    if isinstance(first, Batched):
        environment = first
    elif _is_batched(first):
        environment = Batched(first)
    else:
        environment = _copies(first, factory, arguments, workers)
    environment.max_copies = options.env_copies or environment.max_copies
    environment.max_episode_steps = options.max_episode_steps
    environment.asked_figures = options.env_figures or {}
    origin = {"env": name, "env_args": json.loads(json.dumps(dict(arguments), default=repr))}
    environment.origin = origin | ({"env_version": package_version(name, first)} if name else {})
    with ExitStack() as on_failure:
        on_failure.enter_context(environment)
        own = _for_team(environment, options)
        on_failure.pop_all()
    return own


def _make(name: str, factory: Factory, arguments: Mapping[str, Any]) -> Any:
    from gymnasium.error import Error

    try:
        return _instance(factory, arguments, 0 if hasattr(factory, "get_env_info") else None)
    except (TypeError, ValueError, LookupError, AssertionError, ImportError, Error) as error:
        cause = str(error) or traceback.extract_tb(error.__traceback__)[-1].line  # a bare assert
        raise InputError(f"Cannot make {name} with env_args {dict(arguments)}: {cause}") from error


def _instance(factory: Factory, arguments: Mapping[str, Any], seed: int | None) -> Any:
    """A PyMARL task is offered `seed`, and others get None."""
    make = partial(factory, **_own_dicts(dict(arguments)))
    return make_seeded(make, seed) if seed is not None and takes_seed(factory) else make()


def _own_dicts(value: Any) -> Any:
    """A copy of nested dicts, since a task may write into its arguments, as SMACv2 does."""
    return {k: _own_dicts(v) for k, v in value.items()} if type(value) is dict else value


def _is_batched(env: Any) -> bool:
    from pettingzoo import AECEnv, ParallelEnv

    return hasattr(env, "possible_agents") and not (
        isinstance(env, AECEnv | ParallelEnv) or hasattr(env, "get_env_info")
    )


def _copies(
    env: Any, factory: Factory | None, arguments: Mapping[str, Any], workers: int | None
) -> Copies:
    first = adapt(env)
    if not factory:
        return Copies(first, None, 1)
    seeded = isinstance(first, PyMarl)
    if seeded and takes_seed(factory) and "seed" in arguments:
        raise InputError("Set seed, not env_args.seed: every copy needs a seed of its own.")
    return Copies(first, partial(_make_copy, factory, dict(arguments), seeded), workers)


def _make_copy(factory: Factory, arguments: Mapping[str, Any], seeded: bool, seed: int) -> Adapter:
    return adapt(_instance(factory, arguments, seed if seeded else None))


def _for_team(whole: Environment, options: EnvOptions) -> Environment:
    places = whole.team.places(options.team or whole.team.names)
    rest = [name for index, name in enumerate(whole.team.names) if index not in places]
    if not rest:
        if options.others:
            raise InputError("'others' needs a 'team' that leaves some agents out.")
        return whole
    if not options.others:
        raise InputError(f"Say how {', '.join(rest)} should act, with others=random or others=RUN.")
    own = FixedOpponents(whole, places)
    own.origin = whole.origin | {"team": own.team.names} | own.play_against(options.others)
    return own


def version_warnings(origin: Mapping[str, Any], environment: Environment) -> list[str]:
    """Warn when data came from the same environment in another version or set-up."""
    if parts := origin.get("merged"):
        return list(dict.fromkeys(w for part in parts for w in version_warnings(part, environment)))
    now = environment.origin
    if not now["env"]:
        return []
    if origin.get("env") != now["env"]:
        return lookalike_warnings(str(origin.get("file")), now["env"], now["env_args"])
    return [
        f"The data was collected with {key} {origin[key]}, but {now['env']} has {now[key]}."
        for key in SET_UP
        if key in origin and key in now and origin[key] != now[key]
    ]
