"""Failures that users can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file, setting or environment cannot be used."""


class TrainingError(RuntimeError):
    """A run cannot go on."""


class DataWarning(UserWarning):
    """The data is usable, but something in it deserves a look."""


class EngineWarning(UserWarning):
    """An update runs eagerly, because a faster engine could change its result."""


def brief(value: object) -> str:
    """The start of a value's repr, on one line."""
    lines = repr(value).splitlines() or [""]
    return lines[0][:80] + "..." * (len(lines) > 1 or len(lines[0]) > 80)


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that does not exist, with the nearest one that does."""
    choices = sorted(known)
    near = get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(choices)}."
    return InputError(f"Unknown {what} '{name}'." + (f" {hint}" if choices else ""))


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module} ({error}). Install it with: pip install 'marl-offline[{extra}]'"
        ) from error
