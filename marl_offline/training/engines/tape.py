"""The tensor operations of one update: sampling, both passes and the optimiser."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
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

    @classmethod
    def of_zeros(cls, size: int) -> Buffer:
        return cls(size, torch.zeros(size, dtype=torch.uint8, device="cpu").untyped_storage())


@dataclass(frozen=True)
class View:
    """A tensor, as a place in a buffer."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[dim]
        shape[dim], strides[dim] = length, strides[dim] * step
        return View(self.buffer, self.dtype, offset, tuple(shape), tuple(strides))

    def select(self, dim: int, index: int) -> View:
        shape = list(self.shape)
        return self.narrow(dim, index % shape.pop(dim), 1).with_ones(tuple(shape))

    def unsqueeze(self, dim: int) -> View:
        return self.with_ones((*self.shape[:dim], 1, *self.shape[dim:]))

    def with_ones(self, shape: tuple[int, ...]) -> View:
        """In a shape that differs only by axes of size 1."""
        own = (stride for size, stride in zip(self.shape, self.strides, strict=True) if size > 1)
        return replace(self, shape=shape, strides=tuple(next(own) if n > 1 else 0 for n in shape))

    def expand_to(self, shape: tuple[int, ...]) -> View:
        added = (1,) * (len(shape) - len(self.shape))
        return replace(self.with_ones(added + self.shape), shape=shape)

    def transpose(self) -> View:
        """Swaps the last two axes."""
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)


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


class Hazards[T]:
    """Finds the earlier steps that each step must wait for, from the buffers that they share."""

    def __init__(self) -> None:
        self.writer: dict[Buffer, T] = {}
        self.readers: defaultdict[Buffer, list[T]] = defaultdict(list)

    def add(self, step: T, reads: Collection[Buffer], writes: Collection[Buffer]) -> set[T]:
        earlier = {self.writer[buffer] for buffer in (*reads, *writes) if buffer in self.writer}
        for buffer in reads:
            self.readers[buffer].append(step)
        for buffer in writes:
            earlier.update(self.readers.pop(buffer, ()))
            self.writer[buffer] = step
        return earlier - {step}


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
