"""One file for each algorithm. Defining a subclass of `Algorithm` with a `name` registers it."""

import pkgutil
from importlib import import_module
from importlib.metadata import entry_points

from marl_offline.algorithms.base import Algorithm, Phase, Update
from marl_offline.algorithms.config import AlgorithmConfig
from marl_offline.errors import unknown

__all__ = ["Algorithm", "AlgorithmConfig", "Phase", "Update", "find_algorithm", "registered"]


def registered() -> dict[str, type[Algorithm]]:
    """Built-in algorithms, those of installed plug-ins, and any defined by the running program."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
    for plugin in entry_points(group="marl_offline.algorithms"):
        plugin.load()
    return dict(sorted(Algorithm.registry.items()))


def find_algorithm(name: str) -> type[Algorithm]:
    if name not in Algorithm.registry and name not in registered():
        raise unknown("algorithm", name, Algorithm.registry)
    return Algorithm.registry[name]
