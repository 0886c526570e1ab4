"""What a call is lowered to: assignments over a range of elements, and matrix products."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch

from marl_offline.training.engines.compiler.expressions import (
    INT,
    Expr,
    Operand,
    nodes,
    promoted,
)
from marl_offline.training.engines.tape import Buffer, View

Axes = tuple[tuple[int, int], ...]  # sizes and strides, from the innermost loop outwards
POSITIONS = Buffer(0, None)  # takes no memory: its element `i` is `i`


class Place(NamedTuple):
    """The elements that a loop visits, in order. Equal visits give equal places."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    axes: Axes

    def is_apart_from(self, other: Place) -> bool:
        """Whether two places in one buffer surely share no element."""
        periods = {stride for _, stride in self.axes if stride > 1} | {self.buffer.size}
        for period in periods if self.dtype == other.dtype else ():
            (start, stop), (other_start, other_stop) = sorted(
                p._span(period) for p in (self, other)
            )
            if stop <= other_start and other_stop <= start + period:
                return True
        return False

    def _span(self, period: int) -> tuple[int, int]:
        start = self.offset % period
        reach = sum((size - 1) * stride for size, stride in self.axes if stride % period)
        return start, start + reach + 1


class Reduction(NamedTuple):
    combine: Callable[[Expr, Expr], Expr]
    neutral: float
    finish: Callable[[Expr], Expr] = lambda total: total


class Assignment:
    """`target = value`, broadcast. A reduction runs over the axes that only the value has."""

    def __init__(self, target: View, value: Operand, reduction: Reduction | None = None) -> None:
        self.value = promoted(value)[0].to(target.dtype)
        parts = nodes(self.value)
        views = list(dict.fromkeys(x.detail for x in parts if isinstance(x.detail, View)))
        shape = _broadcast(target.shape, *(view.shape for view in views))
        self.size, self.work = math.prod(shape), sum(bool(x.operands) for x in parts)
        if reduction and self.size == math.prod(target.shape):
            self.value, reduction = reduction.finish(self.value), None
        self.reduction = reduction
        leader = max(views, key=_elements) if reduction else target
        order = _memory_order(shape, leader.shape, leader.strides)
        self.target, *places = (
            Place(v.buffer, v.dtype, v.offset, _axes(shape, order, v.shape, v.strides))
            for v in (target, *views)
        )
        self.places = dict(zip(views, places, strict=True))
        self.picked = {x.detail.buffer for x in parts if x.operation == "pick"}


@dataclass
class Product:
    """`out = start + left @ right`, on stacks of matrices."""

    out: View
    left: View
    right: View
    start: View | None = None
    relu: bool = False
    paired: bool = False  # whether each element of the factors is two bfloat16 numbers


@dataclass
class Transposition:
    """Swaps the last two axes. `out` is padded to whole vectors both ways."""

    out: View
    source: View


Statement = Assignment | Product | Transposition


def temporary(shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> View:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return View(Buffer(math.prod(shape) * dtype.itemsize, None), dtype, 0, shape, strides)


def positions(shape: tuple[int, ...], axis: int) -> View:
    """Each element's index along an axis."""
    strides = tuple(int(other == axis) for other in range(len(shape)))
    return View(POSITIONS, INT, 0, shape, strides)


def _elements(view: View) -> int:
    return math.prod(n for n, stride in zip(view.shape, view.strides, strict=True) if stride)


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)))


def _spread(rank: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> list[int]:
    """A view's strides after broadcasting."""
    own = [stride * (size > 1) for size, stride in zip(shape, strides, strict=True)]
    return [0] * (rank - len(shape)) + own


@lru_cache(4096)
def _memory_order(whole: tuple[int, ...], *layout: tuple[int, ...]) -> tuple[int, ...]:
    strides = _spread(len(whole), *layout)
    axes = (axis for axis in reversed(range(len(whole))) if whole[axis] > 1)
    return tuple(sorted(axes, key=lambda axis: strides[axis] or math.inf))


@lru_cache(4096)
def _axes(whole: tuple[int, ...], order: tuple[int, ...], *layout: tuple[int, ...]) -> Axes:
    strides = _spread(len(whole), *layout)
    axes: list[tuple[int, int]] = []
    for axis in order:
        if axes and strides[axis] == axes[-1][0] * axes[-1][1]:
            axes[-1] = (axes[-1][0] * whole[axis], axes[-1][1])
        else:
            axes.append((whole[axis], strides[axis]))
    return tuple(axes)
