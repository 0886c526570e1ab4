"""Replaceable parts by name: built in, installed, or a user's own `module:Class`.

A module is imported only when the user names it. A name that comes from a file never imports one.
"""

import sys
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from marl_offline.errors import InputError, brief, unknown


def import_named(module: str) -> ModuleType:
    """Import a module that the user has named."""
    package = module.partition(".")[0]
    if not all(map(str.isidentifier, module.split("."))) or module.endswith(".py"):
        raise InputError(f"Name '{module}' as for import, without .py, and put it on PYTHONPATH.")
    if package not in sys.modules and not find_spec(package):
        is_here = Path(f"{package}.py").is_file() or Path(package).is_dir()
        hint = " It is in the current folder, so set PYTHONPATH=. to import it." * is_here
        raise InputError(f"There is no module '{package}'.{hint}")
    try:
        return import_module(module)
    except (ImportError, SyntaxError) as error:
        raise InputError(f"Cannot import {module}: {error}") from error


def not_imported(kind: str, name: str) -> InputError:
    """The error for a stored name, or `module:Class`, whose module the user has not named."""
    module = name.partition(":")[0] if ":" in name else "ITS_MODULE"
    return InputError(
        f"This needs the {kind} {name}, and a file never causes an import. Add "
        f"modules={module} to the command, or import {module} in Python."
    )


def script_name() -> str:
    """The name that imports the running script. A notebook has none."""
    script = vars(sys.modules["__main__"])
    if not script.get("__file__"):
        return "__main__"
    return script["__spec__"].name if script.get("__spec__") else Path(script["__file__"]).stem


def module_of(part: type) -> str:
    """The name that imports a class's module, also if that is the running script."""
    return script_name() if part.__module__ == "__main__" else part.__module__


class Registry[Part]:
    """The classes of one kind. Each is known as `module:Class`, and by any name that it took."""

    def __init__(self, kind: str, base: type[Part]) -> None:
        self.kind, self.base = kind, base
        self.group = f"marl_offline.{kind.replace(' ', '_')}s"  # of entry points
        self.named: dict[str, type[Part]] = {}
        self.given: dict[str, type[Part]] = {}  # by the user, in this process

    def add(self, name: str, part: type[Part]) -> None:
        """A class that is defined again, as in a notebook, takes its own place."""
        if _path(holder := self.named.get(name, part)) != _path(part):
            raise InputError(
                f"The {self.kind} name '{name}' is taken by {_path(holder)}. Give "
                f"{part.__name__} another."
            )
        self.named[name] = part

    def installed(self) -> dict[str, type[Part]]:
        """All that have a name, with those of installed plug-ins."""
        for plugin in entry_points(group=self.group):
            loaded = plugin.load()
            if isinstance(loaded, type) and loaded not in self.named.values():
                self.add(plugin.name, loaded)
        return dict(sorted(self.named.items()))

    def name_of(self, choice: Any) -> str:
        """What to store for the user's own choice: a name, `module:Class` or a class."""
        if isinstance(choice, str) and ":" not in choice:
            self.find(choice)
            return choice
        if isinstance(choice, str):
            if choice in self.given:
                return choice
            module, _, name = choice.partition(":")
            choice = self._imported(choice) or getattr(import_named(module), name, None)
            if choice is None:
                raise InputError(f"The module {module} has no '{name}'.")
        if isinstance(choice, self.base):
            raise InputError(
                f"Give the class {type(choice).__name__} as the {self.kind}, and not an instance: "
                "a run makes its own, in the sizes that it needs."
            )
        if not (isinstance(choice, type) and issubclass(choice, self.base)):
            raise InputError(
                f"The {self.kind} should be a name, module:Class or a subclass of "
                f"{self.base.__name__}, not {brief(choice)}."
            )
        if choice.__module__.startswith("marl_offline.") and choice in self.named.values():
            return next(name for name, part in self.named.items() if part is choice)
        self.given[_path(choice)] = choice
        return _path(choice)

    def find(self, name: str) -> type[Part]:
        """The class of a stored name, whose module the user must have imported or installed."""
        if ":" not in name:
            if name not in self.named:
                load_plugins()
            if name not in self.named and name not in self.installed():
                raise unknown(self.kind, name, [*self.named, "MODULE:CLASS"])
            return self.named[name]
        if not (found := self._imported(name)):
            load_plugins()
            found = self._imported(name)
        if not found:
            raise not_imported(self.kind, name)
        return found

    def _imported(self, name: str) -> type[Part] | None:
        module, _, last = name.partition(":")
        scripts = (sys.modules.get(place) for place in (module, "__main__"))
        defined = (vars(script).get(last) for script in scripts if script)
        own = (part for part in defined if isinstance(part, type) and _path(part) == name)
        found = self.given.get(name) or next(own, None)
        is_library = name not in self.given and module.partition(".")[0] == "torch"
        return found if found and issubclass(found, self.base) and not is_library else None


def load_plugins() -> None:
    """An installed algorithm may bring its own networks."""
    for kind in ("algorithms", "backbones", "mixers", "critic_heads"):
        for plugin in entry_points(group=f"marl_offline.{kind}"):
            plugin.load()


def _path(part: type) -> str:
    return f"{module_of(part)}:{part.__qualname__}"
