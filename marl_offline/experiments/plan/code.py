"""The source of a cell's algorithm and parts: how workers get it, and whether it was edited."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from marl_offline.algorithms import Algorithm
from marl_offline.errors import InputError
from marl_offline.experiments.names import canonical
from marl_offline.own_modules import importable_path, imported_class
from marl_offline.plugins import module_of, script_name
from marl_offline.training.config import Config

OURS = {"marl_offline", "marl_offline_envs"}
Classes = tuple[type, ...]


def classes_of(config: Config) -> Classes:
    """The algorithm, and the class of each learning setting of the form `module:Class`."""
    parts = map(imported_class, config.learning.model_dump(mode="json").values())
    return (config.algorithm, *filter(None, parts))


def worker_modules(classes: Classes) -> list[str]:
    """What a worker imports to get the user's classes. Refuses those that it could not get."""
    own = [one for one in classes if _package(one.__module__) not in OURS]
    for one in own:
        importable_path(one)
    if script_name() in _class_modules(own):
        _require_importable_script()
    return sorted(set(map(module_of, own)))


def _require_importable_script() -> None:
    file, found = Path(vars(sys.modules["__main__"])["__file__"]), _file(_spec(script_name()))
    if not (found and found.samefile(file)):
        raise InputError(f"A sweep's workers cannot import {file}. Put its folder on PYTHONPATH.")
    if not any(map(_is_main_guard, ast.parse(file.read_bytes()).body)):
        raise InputError(
            f"A sweep's workers import {file.name} for its classes, which would run all of it "
            'again. Put its work under `if __name__ == "__main__":`.'
        )


def require_code(settings: Mapping[str, Any], planned: str) -> None:
    """In a worker, refuse a cell whose classes are not those that the sweep planned with."""
    config = Config.parse({k: v for k, v in settings.items() if k not in ("data", "env")})
    if _imported_code(*classes_of(config)) != planned:
        raise InputError(
            f"The code of {config.run.algo} or of its parts was edited while the sweep ran, or "
            "differs on this machine."
        )


@cache  # once a process has imported the code, later edits do not reach it
def _imported_code(*classes: type) -> str | None:
    return own_code(*classes)


def own_code(*classes: type) -> str | None:
    """A hash of the user's modules behind some classes, or None if all are built in.

    They are those of the classes' lines, and whatever these import, other than installed libraries.
    """
    modules = {name for name in _class_modules(classes) if _package(name) not in OURS}
    packages = set(map(_package, modules))
    if any(map(_is_installed, packages)):  # a plug-in may consist of several top-level modules
        owners = packages_distributions()
        plugins = {owner for package in packages for owner in owners.get(package, ())}
        packages |= {package for package, own in owners.items() if plugins.intersection(own)}

    def is_own(name: str) -> bool:
        package = _package(name)
        library = package in OURS or package in sys.stdlib_module_names
        return package in packages or not (library or _is_installed(package))

    return _digest(modules, is_own) if modules else None


def built_in_code(algorithm: type[Algorithm]) -> str:
    """A hash of the modules of `marl_offline.algorithms` behind an algorithm."""
    return _digest(_class_modules([algorithm]), lambda n: n.startswith("marl_offline.algorithms."))


def _class_modules(classes: Iterable[type]) -> set[str]:
    lines = [one.__mro__ for one in classes]
    lines += [one.Config.__mro__ for one in classes if issubclass(one, Algorithm)]
    modules = {module_of(base) for line in lines for base in line}
    libraries = {"torch", "pydantic", "builtins", "abc", "typing"}
    return {name for name in modules if _package(name) not in libraries}


def _package(name: str) -> str:
    return name.partition(".")[0]


def _is_installed(package: str) -> bool:
    file = _file(_spec(package))
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return file is not None and any(map(file.is_relative_to, homes))


def _spec(name: str) -> ModuleSpec | None:
    """Where a module is, found without running it or its packages."""
    parent, _, last = name.rpartition(".")
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not parent:
        return find_spec(name)
    places = getattr(_spec(parent), "submodule_search_locations", None)
    return PathFinder.find_spec(last, list(places)) if places else None


def _file(spec: ModuleSpec | None) -> Path | None:
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _digest(modules: Iterable[str], wanted: Callable[[str], bool]) -> str:
    """Of the wanted modules that these lead to. Comments and layout do not count."""
    pending, sources = list(modules), dict[str, str]()
    while pending:
        name = pending.pop()
        if name in sources or not wanted(name) or not (file := _file(_spec(name))):
            continue
        source = file.read_bytes()
        try:
            tree = ast.parse(source)
        except SyntaxError, ValueError:  # a compiled module
            sources[name] = hashlib.sha256(source).hexdigest()
            continue
        tree.body = _without_script(tree.body)
        sources[name] = ast.unparse(tree)
        pending += _imports(tree, name if file.stem == "__init__" else name.rpartition(".")[0])
    return hashlib.sha256(canonical(sources).encode()).hexdigest()[:16]


def _is_main_guard(node: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and ast.unparse(node.test) in tests


def _without_script(body: list[ast.stmt]) -> list[ast.stmt]:
    """Less what only a script runs, such as the call of `sweep`, which may gain a seed."""
    guards = [node for node in body if isinstance(node, ast.If) and _is_main_guard(node)]
    kept = [node for node in body if node not in guards]
    kept += [node for guard in guards for node in guard.orelse]
    used = {name.id for node in kept for name in ast.walk(node) if isinstance(name, ast.Name)}
    if not guards or "main" in used:
        return kept
    return [n for n in kept if not (isinstance(n, ast.FunctionDef) and n.name == "main")]


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """The names that may be modules, also of imports inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (name for alias in node.names for name in (alias.name, _package(alias.name)))
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
