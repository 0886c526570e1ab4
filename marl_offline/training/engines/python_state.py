"""Remembers every Python object that a user's code can reach, to tell whether any has changed."""

import dis
import gc
import pickle
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.dataset import Dataset
from marl_offline.training.engines.packages import (
    has_effects,
    is_library,
    is_trusted,
    is_unknown,
    package_of,
)
from marl_offline.training.learner import Learner

Parts = dict[Any, Any]
VALUES = (bool, int, float, complex, str, bytes, np.generic, torch.device, torch.Size)
FIXED = (
    *(type(None), type(...), range, Enum, PurePath, Dataset, np.dtype, np.ufunc),
    *(torch.dtype, torch.layout, torch.memory_format, torch.finfo, torch.iinfo),
    *(types.CodeType, types.GenericAlias, types.UnionType, types.MethodDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(type(np.sum), cached_property),
)
# Their references are all that they hold.
HOLDERS = (
    *(types.MethodType, types.CellType, types.MappingProxyType, types.SimpleNamespace),
    *(partial, property, staticmethod, classmethod, slice),
)
HEAP_TYPE, IMMUTABLE_TYPE = 1 << 9, 1 << 8


class PythonState:
    def __init__(self, roots: dict[str, Any]) -> None:
        self._first_doubt: str | None = None  # about something whose changes would go unseen
        self._held: list[tuple[str, Callable[[], Parts], Parts]] = []
        self._seen: dict[int, Any] = {}
        self._codes: set[types.CodeType] = set()
        # Modules and the like are too large to follow whole: only the names in use count.
        self._spaces: list[tuple[str, Any]] = []
        self._names: set[str] = set()
        self._numpy = _digest(np.random.get_state())
        self._reach(roots.items())

    def enter(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        """Add what some code can reach by name, just before it first runs."""
        used = {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))} - self._names
        self._names |= used
        found = [item for path, space in self._spaces for item in self._named(path, space, used)]
        steps = list(dis.get_instructions(code))
        names = {step.argval for step in steps if step.opname.endswith(("_GLOBAL", "_NAME"))}
        found += self._named("", scope, names)
        imported = {step.argval for step in steps if step.opname == "IMPORT_NAME"}
        if imported - sys.modules.keys():
            self._doubt(f"imports a module in {code.co_qualname}")
        found += self._named("", sys.modules, imported | {package_of(name) for name in imported})
        self._reach(found)
        if code not in self._codes:
            self._doubt(f"runs {code.co_qualname}, whose variables cannot be checked")
        self._codes.update(c for c in code.co_consts if isinstance(c, types.CodeType))

    def obstacle(self) -> str | None:
        """What keeps the step that has just run from being replayed."""
        if _digest(np.random.get_state()) != self._numpy:
            return "draws from NumPy's random generator"
        changed = self.change()
        return f"changes {changed}" if changed else self._first_doubt

    def change(self) -> str | None:
        """The name of something that is no longer as it was."""
        for path, read, before in self._held:
            now = read()
            for key in before.keys() | now.keys():
                if not _same(before.get(key, self), now.get(key, self)):
                    return _joined(path, key)
        return None

    def _doubt(self, reason: str) -> None:
        self._first_doubt = self._first_doubt or reason

    def _hold(self, path: str, read: Callable[[], Parts]) -> list[tuple[str, Any]]:
        self._held.append((path, read, parts := read()))
        return [(_joined(path, key), part) for key, part in parts.items()]

    def _named(self, path: str, space: Any, names: set[str]) -> list[tuple[str, Any]]:
        return self._hold(path, lambda: {name: space[name] for name in names if name in space})

    def _reach(self, found: Iterable[tuple[str, Any]]) -> None:
        waiting = deque(found)
        while waiting:
            path, value = waiting.popleft()
            if not isinstance(value, (*VALUES, *FIXED)) and id(value) not in self._seen:
                self._seen[id(value)] = value
                try:
                    waiting += self._open(path, value)
                except Exception:  # an unknown object may fail in any way
                    kind = type(value).__name__
                    self._doubt(f"can reach {path}, a {kind} that cannot be checked")

    def _open(self, path: str, value: Any) -> list[tuple[str, Any]]:
        """Remember one object, and return those that it leads to."""
        if isinstance(value, Learner):
            self._doubt(f"can read the learner's step count through {path}")
            return []
        if isinstance(value, types.BuiltinFunctionType):
            if has_effects(value) or is_unknown(value):
                self._doubt(f"uses {value.__qualname__}")
            return [] if isinstance(value.__self__, types.ModuleType) else [(path, value.__self__)]
        if isinstance(value, type):
            bases = [(base.__name__, base) for base in value.__bases__]
            package = package_of(value.__module__)
            if is_trusted(package) or is_library(package):
                return bases + self._open_space(path, value)
            return bases + self._hold(path, partial(_class_parts, value))
        if isinstance(value, types.ModuleType | Sampler):
            return self._open_space(path, value)
        if isinstance(value, types.FunctionType):
            self._codes.add(value.__code__)
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            defaults = [(path, value.__defaults__), (path, value.__kwdefaults__)]
            return [*cells, *defaults, *self._hold(path, partial(_attributes, value))]
        found = [(type(value).__name__, type(value))]
        if hasattr(value, "__dict__"):
            found += self._hold(path, partial(_attributes, value))
        return found + self._hold(path, partial(_contents, value))

    def _open_space(self, path: str, owner: Any) -> list[tuple[str, Any]]:
        if getattr(owner, "__name__", "") in ("numpy.random", "random", "os", "sys"):
            self._doubt(f"uses {owner.__name__}")
            return []
        self._spaces.append((path, vars(owner)))
        return self._named(path, vars(owner), set(self._names))


def _attributes(value: Any) -> Parts:
    kind = type(value)
    if not is_trusted(package_of(kind.__module__)):
        return dict(vars(value))
    caches = {k for k in vars(value) if isinstance(getattr(kind, k, None), cached_property)}
    return {key: part for key, part in vars(value).items() if key not in caches}


def _class_parts(kind: type) -> Parts:
    return {
        name: part
        for name, part in vars(kind).items()
        if (isinstance(part, types.FunctionType) or not name.startswith(("__", "_abc_")))
        and not name.startswith("__annotate")  # its closure is the class's whole namespace
    }


def _contents(value: Any) -> Parts:
    """What an object holds besides its attributes. Keys that are tuples add nothing to a name."""
    if isinstance(value, Tensor):
        place = value.untyped_storage().data_ptr(), value.storage_offset(), value.stride()
        return {(0,): str((place, value.shape, value.requires_grad))}
    if isinstance(value, dict):
        keys = {(index,): key for index, key in enumerate(value)}
        return keys | {k if isinstance(k, str) else (k, 0): v for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return {(index,): item for index, item in enumerate(value)}
    if isinstance(value, weakref.ref):
        return {(0,): value()}
    if isinstance(value, HOLDERS) or all(map(_is_written_in_python, type(value).__mro__[:-1])):
        own = getattr(value, "__dict__", None)
        return {(i,): part for i, part in enumerate(gc.get_referents(value)) if part is not own}
    return {(0,): _digest(value)} | {(i, 0): p for i, p in enumerate(gc.get_referents(value))}


def _is_written_in_python(kind: type) -> bool:
    if kind.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) != HEAP_TYPE:
        return kind.__module__ == "typing"
    return not any(isinstance(part, types.MethodDescriptorType) for part in vars(kind).values())


def _digest(value: Any) -> int:
    """Native state, such as an array's or an iterator's, shows in the bytes that would save it."""
    return hash(pickle.dumps(value))


def _same(before: Any, now: Any) -> bool:
    if before is now:
        return True
    return isinstance(before, VALUES) and type(before) is type(now) and bool(before == now)


def _joined(path: str, key: Any) -> str:
    if not isinstance(key, str) or key in ("_modules", "_buffers", "_parameters"):
        return path
    return f"{path}.{key}" if path else key
