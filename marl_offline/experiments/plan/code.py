"""Hashes of an algorithm's source, which tell whether it was edited between two runs."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path

from marl_offline.algorithms import Algorithm
from marl_offline.experiments.names import canonical

OURS = {"marl_offline", "marl_offline_envs"}


def own_code(algorithm: type[Algorithm]) -> str | None:
    """A hash of the user's modules behind an algorithm, or None for a built-in one.

    They are those of its classes, and whatever these import, other than installed libraries.
    """
    modules = {name for name in _class_modules(algorithm) if _package(name) not in OURS}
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
    return _digest(_class_modules(algorithm), lambda n: n.startswith("marl_offline.algorithms."))


def _class_modules(algorithm: type[Algorithm]) -> set[str]:
    libraries = {*Algorithm.__mro__[1:], *Algorithm.Config.__mro__[1:]}
    return {one.__module__ for one in {*algorithm.__mro__, *algorithm.Config.__mro__} - libraries}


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
        except (SyntaxError, ValueError):  # a compiled module
            sources[name] = hashlib.sha256(source).hexdigest()
            continue
        sources[name] = ast.unparse(tree)
        pending += _imports(tree, name if file.stem == "__init__" else name.rpartition(".")[0])
    return hashlib.sha256(canonical(sources).encode()).hexdigest()[:16]


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """The names that may be modules, also of imports inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (name for alias in node.names for name in (alias.name, _package(alias.name)))
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
