"""Finds an environment by name, or adapts an instance or a factory."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points, packages_distributions, version
from typing import Any

from marl_offline.errors import InputError, unknown
from marl_offline.rollout.batched import Batched
from marl_offline.rollout.interface import Environment
from marl_offline.rollout.pettingzoo import PettingZoo

__all__ = ["Environment", "built_in_names", "open_environment", "version_warnings"]
GROUP = "marl_offline.envs"


def built_in_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def open_environment(env: Any, arguments: Mapping[str, Any]) -> Environment:
    """`env` is a name, an instance, or a function that makes an instance from `arguments`."""
    factory = _factory(env) if isinstance(env, str) else env if callable(env) else None
    if factory is None and arguments:
        raise InputError("env_args needs the name of an environment, or a function that makes one.")
    make = partial(factory, **arguments) if factory else None
    try:
        first = make() if make else env
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"Cannot make {env} with env_args {dict(arguments)}: {error}") from error
    if not hasattr(first, "possible_agents"):
        raise InputError(f"{env} is not an environment.")
    from pettingzoo import ParallelEnv

    adapted = PettingZoo(first, make) if isinstance(first, ParallelEnv) else Batched(first)
    adapted.origin = {"env": None, "env_args": dict(arguments)}
    if isinstance(env, str):
        adapted.origin |= {"env": env, "env_version": _version(env)}
    return adapted


def _factory(name: str) -> Callable[..., Any]:
    kind, colon, target = name.partition(":")
    if not colon:
        if name not in built_in_names():
            raise unknown("environment", name, [*built_in_names(), "pettingzoo:MODULE"])
        return entry_points(group=GROUP)[name].load()
    if kind != "pettingzoo":
        raise unknown("kind of environment", kind, ["pettingzoo"])
    try:
        return import_module(target).parallel_env
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot load the environment {name}: {error}") from error


def _version(name: str) -> str | None:
    if ":" not in name:
        distribution = entry_points(group=GROUP)[name].dist
        return distribution.version if distribution else None
    owners = packages_distributions().get(name.partition(":")[2].partition(".")[0])
    return version(owners[0]) if owners else None


def version_warnings(origin: Mapping[str, Any], environment: Environment) -> list[str]:
    """Warn when data came from the same environment in another version or set-up."""
    now = environment.origin
    if not now["env"] or origin.get("env") != now["env"]:
        return []
    return [
        f"The data was collected with {key} {origin.get(key)}, but {now['env']} has {now[key]}."
        for key in ("env_version", "env_args")
        if origin.get(key) != now[key]
    ]
