"""One file for each algorithm. Defining a subclass of `Algorithm` with a `name` registers it."""

from marl_offline.algorithms.base import ALGORITHMS, Algorithm, Phase, Update, import_built_in
from marl_offline.algorithms.config import AlgorithmConfig

__all__ = [
    "Algorithm",
    "AlgorithmConfig",
    "Phase",
    "Update",
    "find_algorithm",
    "name_algorithm",
    "registered",
]


def registered() -> dict[str, type[Algorithm]]:
    """The algorithms that have a name: built in, installed, or defined by the running program."""
    import_built_in()
    return ALGORITHMS.installed()


def name_algorithm(choice: str | type[Algorithm]) -> str:
    """What a run stores for the user's own choice. `module:Class` imports that module."""
    import_built_in()
    return ALGORITHMS.name_of(choice)


def find_algorithm(name: str) -> type[Algorithm]:
    """The class of a stored name. It never imports the user's modules."""
    import_built_in()
    return ALGORITHMS.find(name)
