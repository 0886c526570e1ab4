"""Watches the Python side of a step, which a replay leaves out.

A step may be replayed if it reads no tensor's value, calls nothing that has an effect or an
answer of its own, and leaves every Python object as it was: the next one must then do the same.
"""

import cProfile
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from marl_offline.training.engines.packages import (
    PURE,
    has_effects,
    is_library,
    is_trusted,
    is_unknown,
    package_of,
)
from marl_offline.training.engines.python_state import PythonState

HOST_READS = {"tolist", "numpy", "data_ptr", "apply_", "map_", "map2_"}
ONCE = {"importlib", "_frozen_importlib", "warnings", "_py_warnings"}  # a later step skips these


def host_read(how: object) -> str:
    return f"reads a tensor's value on the host ({how})"


class Watch:
    def __init__(self, roots: dict[str, Any]) -> None:
        """`roots` are the objects that the step starts from, by name."""
        self.roots = roots
        self.obstacle: str | None = None  # the first reason against a replay
        self.state: PythonState | None = None  # kept only if a user's code is involved
        self._entered: set[tuple[CodeType, int]] = set()
        self._skipped: FrameType | None = None

    def note(self, obstacle: str | None) -> None:
        self.obstacle = self.obstacle or obstacle

    def keep_state(self) -> PythonState:
        self.state = self.state or PythonState(self.roots)
        return self.state

    def __enter__(self) -> None:
        self._profiler, self._collects = sys.getprofile(), gc.isenabled()
        gc.disable()  # finalisers are no part of the step
        sys.setprofile(self._event)

    def __exit__(self, *error: Any) -> None:
        if isinstance(self._profiler, cProfile.Profile):
            self._profiler.enable()
        else:
            sys.setprofile(self._profiler if callable(self._profiler) else None)
        if self._collects:
            gc.enable()

    def compare(self) -> None:
        """Note what the step has changed."""
        if self.state and not self.obstacle:
            self.note(self.state.obstacle())

    @contextmanager
    def paused(self) -> Iterator[None]:
        profiler = sys.getprofile()
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(profiler)

    def _event(self, frame: FrameType, event: str, function: Any) -> None:
        if self._skipped:
            if event == "return" and frame is self._skipped:
                self._skipped = None
        elif event == "c_call":
            self._native_call(frame, function)
        elif event == "call" and not self.obstacle:
            self._call(frame)

    def _native_call(self, frame: FrameType, function: Any) -> None:
        owner = function.__self__
        if isinstance(owner, Tensor):
            if function.__name__ in HOST_READS:
                self.note(host_read(function.__name__))
        elif isinstance(owner, torch.Generator):
            self.note("reads or sets the state of a random generator")
        elif has_effects(function) or (_is_users(frame) and is_unknown(function)):
            self.note(f"calls {function.__qualname__}")

    def _call(self, frame: FrameType) -> None:
        package, code = _package(frame), frame.f_code
        if package in ONCE:
            self._skipped = frame
        elif is_library(package):
            if package not in PURE and frame.f_back and _is_users(frame.f_back):
                self.note(f"calls {frame.f_globals['__name__']}.{code.co_qualname}")
        elif not is_trusted(package) and (code, id(frame.f_globals)) not in self._entered:
            self._entered.add((code, id(frame.f_globals)))
            self.keep_state().enter(code, frame.f_globals)


def _package(frame: FrameType) -> str:
    return package_of(frame.f_globals.get("__name__"))


def _is_users(frame: FrameType) -> bool:
    package = _package(frame)
    return not (is_trusted(package) or is_library(package))
