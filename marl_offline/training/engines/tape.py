"""The tensor operations of one update: sampling, both passes and the optimiser."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

aten = torch.ops.aten
UNFILLED = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}
CHECK = aten.is_nonzero.default  # on a tape: a validation, which raises unless its input is true


@dataclass(eq=False)
class Buffer:
    """A block of memory. A temporary one has no storage until the tape is laid out."""

    size: int
    storage: torch.UntypedStorage | None


@dataclass(frozen=True)
class View:
    """A tensor, as a place in a buffer."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass
class Call:
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View | None]  # empty if the operator works in place
    writes: list[Buffer] = field(default_factory=list)
    grad_enabled: bool = False  # noted only for the operators whose results depend on it

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in within((self.args, list(self.kwargs.values())), View)]

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.operator.tags


def within(value: Any, kind: type | tuple[type, ...]) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from within(item, kind)
    elif isinstance(value, kind):
        yield value


def substitute(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each instance of `kind` in an operator's arguments."""
    if isinstance(value, dict):
        return {key: substitute(item, kind, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(substitute(item, kind, change) for item in value)
    return change(value) if isinstance(value, kind) else value
