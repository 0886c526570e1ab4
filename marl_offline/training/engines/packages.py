"""Whose code a step runs, and what is known of it. Anything that is not listed is a user's."""

import sys
from types import ModuleType
from typing import Any

# In a step, these keep no Python state that bears on a later one.
TRUSTED = {"marl_offline", "torch", "einops", "opt_einsum", "pydantic", "typing_extensions"}
# These act on their arguments alone. NumPy's generators are watched as state.
PURE = {"builtins", "math", "cmath", "operator", "functools", "itertools", "collections", "numpy"}
PURE |= {"abc", "contextlib", "copy", "dataclasses", "enum", "numbers", "typing", "warnings"}
OUTSIDE = {"io", "time", "datetime", "random", "posix", "nt", "socket"}
IMPURE_BUILTINS = {"print", "open", "input", "id", "eval", "exec", "globals", "breakpoint"}


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_trusted(package: str) -> bool:
    return package in TRUSTED


def is_library(package: str) -> bool:
    return package in sys.stdlib_module_names or package == "numpy"


def has_effects(function: Any) -> bool:
    """Whether a native function reaches outside the process, whoever calls it."""
    return function is print or _home(function) in OUTSIDE


def is_unknown(function: Any) -> bool:
    """Whether a native function may do more than turn its arguments into a result."""
    if (home := _home(function)) == "builtins":
        return function.__name__ in IMPURE_BUILTINS
    return home not in PURE and not is_trusted(home)


def _home(function: Any) -> str:
    module, owner = function.__module__, function.__self__
    if module is None and isinstance(owner, ModuleType):
        module = owner.__name__
    elif module is None:
        kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
        module = next((k for k in kinds if function.__name__ in vars(k)), type).__module__
    return package_of(module).lstrip("_")
