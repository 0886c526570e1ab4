"""Which of a user's modules get imported: those that the user names, and never those of a file."""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from marl_offline.errors import InputError
from marl_offline.plugins import import_named, load_plugins, module_of, not_imported, script_name

PARTS = ("algo", "backbone", "critic_backbone", "critic_head", "mixer")  # take `module:Class`


def module_names(names: Any) -> list[str]:
    """The setting `modules`: a list of names, or one text with commas."""
    listed = names.split(",") if isinstance(names, str) else [] if names is None else names
    if not (isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed)):
        raise InputError(f"'modules' should be names, as in modules=a,b, not {names!r:.80}.")
    return [name.strip() for name in listed]


def import_modules(names: Any) -> None:
    for name in module_names(names):
        import_named(name)


def class_paths(settings: Mapping[str, Any]) -> dict[str, str]:
    """The parts that are given as `module:Class`."""
    return {key: v for key in PARTS if isinstance(v := settings.get(key), str) and ":" in v}


def import_parts(settings: Mapping[str, Any]) -> None:
    """Import the modules of the user's `module:Class` settings."""
    for path in class_paths(settings).values():
        if not _module(path):
            import_named(path.partition(":")[0])


def require_parts(stored: Mapping[str, Any]) -> None:
    """Refuse a file's settings if validating them would import a module."""
    for key, path in class_paths(stored).items():
        if not _module(path):
            load_plugins()
        if not _module(path):
            raise not_imported(key, path)


def imported_class(value: Any) -> type | None:
    """The class that a `module:Class` value names, if its module is imported."""
    module = _module(value) if isinstance(value, str) and ":" in value else None
    found = vars(module).get(value.partition(":")[2]) if module else None
    return found if isinstance(found, type) else None


def importable_path(part: type) -> str:
    """`module:Class`, for another process to import."""
    module = module_of(part)
    path = f"{module}:{part.__qualname__}"
    is_file = getattr(_module(path), "__file__", None) and module != "__main__"
    if not (is_file and imported_class(path) and all(map(str.isidentifier, module.split(".")))):
        raise InputError(
            f"A sweep's workers cannot import {path}. Define the class at the top level of a .py "
            "file whose name suits an import, and not in a function or a notebook."
        )
    return path


def _module(path: str) -> ModuleType | None:
    name = path.partition(":")[0]
    return sys.modules.get("__main__" if name == script_name() else name)
