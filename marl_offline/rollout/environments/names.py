"""From the name of an environment to a function that makes it."""

import re
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import entry_points, packages_distributions, version
from types import ModuleType
from typing import Any

from marl_offline.errors import InputError, require, unknown
from marl_offline.plugins import import_named

GROUP = "marl_offline.envs"
EXTRAS = {
    "gymnasium_robotics": "mujoco",
    "lbforaging": "foraging",
    "mpe2": "mpe",
    "rware": "rware",
    "vmas": "vmas",
}
SMACLITE = "git+https://github.com/uoe-agents/smaclite"
Factory = Callable[..., Any]


def built_in_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def find_factory(name: str) -> Factory:
    kind, colon, target = name.partition(":")
    if not colon:
        if name not in built_in_names():
            raise unknown("environment", name, [*built_in_names(), *(f"{k}:NAME" for k in KINDS)])
        return entry_points(group=GROUP)[name].load()
    if kind not in KINDS:
        raise unknown("kind of environment", kind, KINDS)
    try:
        return KINDS[kind](target)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot load the environment {name}: {error}") from error


def _module(name: str) -> ModuleType:
    if (package := name.partition(".")[0]) in EXTRAS:
        require(package, EXTRAS[package])
    return import_named(name)


def _pettingzoo(target: str) -> Factory:
    if target.endswith(".py"):
        raise ValueError("name a module as for import, without .py, and put it on PYTHONPATH.")
    package, _, last = target.rpartition(".")
    # MaMuJoCo's module can be reached only as an attribute of its package.
    module = (package and vars(_module(package)).get(last)) or _module(target)
    if not hasattr(module, "parallel_env") and not callable(getattr(module, "env", None)):
        raise AttributeError("the module has neither parallel_env() nor env().")
    return module.parallel_env if hasattr(module, "parallel_env") else module.env


def _gymnasium(target: str) -> Factory:
    import gymnasium

    module, _, task = target.rpartition(":")
    if module:
        _module(module)
    try:
        spec = gymnasium.spec(task)
    except gymnasium.error.Error as error:
        raise ValueError(f"{error} For another package's task, use gymnasium:MODULE:ID.") from error
    # The checker warns about the rewards of a team, which come as a list.
    return partial(gymnasium.make, spec, disable_env_checker=True)


def _class(target: str) -> Any:
    module, _, name = target.rpartition(".")
    if not module:
        raise ValueError("name a class as package.module.Class.")
    return getattr(_module(module), name)


def _registered(what: str, target: str, pattern: str) -> Any:
    """Gymnasium's spec of a task, by its whole ID or the part of it that `pattern` marks."""
    from gymnasium import registry

    matches = filter(None, map(re.compile(pattern).fullmatch, registry))
    ids = {match[1]: match[0] for match in matches}
    if target not in ids and target not in ids.values():
        raise unknown(what, target, ids)
    return registry[ids.get(target, target)]


def _rware(target: str) -> Factory:
    from marl_offline.rollout.environments.adapters.rware import make_warehouse

    _module("rware")
    return partial(make_warehouse, _registered("warehouse", target, r"rware-(.+)-v\d+"))


def _smaclite(target: str) -> Factory:
    from marl_offline.rollout.environments.adapters.smaclite import make_battle

    try:
        _module("smaclite")
    except InputError as error:
        raise ImportError(f"{error} Install SMAClite with: pip install {SMACLITE}") from error
    return partial(make_battle, _registered("map", target, r"smaclite/(.+)-v\d+"))


def _vmas(target: str) -> Factory:
    from marl_offline.rollout.environments.vmas import Vmas

    vmas = _module("vmas")
    if "." in target:
        scenario = _class(target)
        if not (isinstance(scenario, type) and hasattr(scenario, "make_world")):
            raise TypeError("it is not a subclass of VMAS's BaseScenario.")
        return partial(Vmas, scenario)
    names = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]
    if target not in names:
        raise unknown("scenario", target, names)
    return partial(Vmas, target)


KINDS = {
    "pettingzoo": _pettingzoo,
    "gymnasium": _gymnasium,
    "pymarl": _class,
    "rware": _rware,
    "smaclite": _smaclite,
    "vmas": _vmas,
}


def package_version(name: str, env: Any) -> str | None:
    """The version of the installed package that holds an environment's code."""
    if ":" not in name:
        distribution = entry_points(group=GROUP)[name].dist
        return distribution.version if distribution else None
    return _version_of(type(getattr(env, "unwrapped", env)).__module__.partition(".")[0])


@cache
def _version_of(module: str) -> str | None:
    owners = packages_distributions().get(module)
    return version(owners[0]) if owners else None
