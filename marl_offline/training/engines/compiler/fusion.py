"""Gathers assignments into loops, so that values pass between them in registers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from marl_offline.training.engines.compiler.llvm import host
from marl_offline.training.engines.compiler.statements import Assignment, Axes, Place
from marl_offline.training.engines.tape import Buffer, Hazards

MAX_ASSIGNMENTS = 48
# Rough costs, in vector instructions.
STARTING, PER_STRIDED_ELEMENT, ACROSS_LANES = 200, 2, 8
CACHED_ELEMENTS = 8192  # beyond these, a loop pays for leaving the order of memory
FAR_BYTES = 1 << 20  # rows picked from more than this are not in a near cache


@dataclass
class Nest:
    """Nested loops that suit some places, from the innermost outwards."""

    sizes: tuple[int, ...]
    reduced: tuple[bool, ...]
    vector_axis: int
    cost: float

    def strides(self, axes: Axes) -> tuple[int, ...]:
        return _strides(self.sizes, axes)


@lru_cache(4096)
def _strides(sizes: tuple[int, ...], axes: Axes) -> tuple[int, ...]:
    found, rest, (left, stride) = [], list(axes[::-1]), (1, 0)
    for size in sizes:
        if left == 1 and rest:
            left, stride = rest.pop()
        found.append(stride)
        left, stride = left // size, stride * size
    return tuple(found)


def nest_for(places: Iterable[Place], total: Place | None, work: int) -> Nest | None:
    """The cheapest way to vectorise, if the places cut their range into compatible axes."""
    return _nest(tuple(sorted(place.axes for place in places)), total and total.axes, work)


@lru_cache(4096)
def _nest(visits: tuple[Axes, ...], total: Axes | None, work: int) -> Nest | None:
    cuts = sorted({1}.union(*(accumulate((n for n, _ in axes), mul) for axes in visits)))
    if any(outer % inner for inner, outer in pairwise(cuts)):
        return None
    sizes = tuple(outer // inner for inner, outer in pairwise(cuts)) or (1,)
    reduced = tuple(not s for s in _strides(sizes, total)) if total else (False,) * len(sizes)
    results = math.prod(size for size, gone in zip(sizes, reduced, strict=True) if not gone)

    def cost(axis: int) -> float:
        size, lanes = sizes[axis], host().lanes
        strided = sum(_strides(sizes, axes)[axis] > 1 for axes in visits)
        jumps = cuts[-1] > CACHED_ELEMENTS and not reduced[axis] and any(reduced[axis:])
        memory = len(visits) * (1 + 2 * jumps) + strided * PER_STRIDED_ELEMENT * min(size, lanes)
        vectors = cuts[-1] // size * math.ceil(size / lanes)
        return STARTING + vectors * (memory + work / 2) + reduced[axis] * results * ACROSS_LANES

    best = min(range(len(sizes)), key=cost)
    return Nest(sizes, reduced, best, cost(best))


@dataclass(eq=False)
class Loop:
    assignments: list[Assignment]

    def __post_init__(self) -> None:
        self.written = {a.target for a in self.assignments}
        self.places = self.written.union(*(a.places.values() for a in self.assignments))
        self.totals = [a.target for a in self.assignments if a.reduction]
        # These are not read or written in step with the loop.
        self.out_of_step = {p.buffer for p in self.totals}.union(
            *(a.picked for a in self.assignments)
        )
        work = sum(a.work for a in self.assignments)
        self.nest = nest_for(self.places, self.totals[0] if self.totals else None, work)

    def then(self, later: Loop) -> Loop | None:
        """One loop that does both, if it gives the same values and is no slower."""
        assignments = self.assignments + later.assignments
        if len(assignments) > MAX_ASSIGNMENTS or assignments[0].size != assignments[-1].size:
            return None
        if any(buffer.size > FAR_BYTES for a in self.assignments for buffer in a.picked):
            return None  # a short loop waits for many rows at once
        if len({total.axes for total in self.totals + later.totals}) > 1:
            return None
        out_of_step = self.out_of_step | later.out_of_step
        for writer, other in ((self, later), (later, self)):
            for target in writer.written:
                for place in (p for p in other.places if p.buffer is target.buffer):
                    if target.buffer in out_of_step:
                        return None
                    if place != target and not place.is_apart_from(target):
                        return None
        both = Loop(assignments)
        assert self.nest and later.nest
        return both if both.nest and both.nest.cost <= self.nest.cost + later.nest.cost else None


@dataclass(eq=False)
class _Group:
    """A loop, or a step that stands alone."""

    work: Any
    position: int
    followers: set[_Group] = field(default_factory=set)
    joined: _Group | None = None

    def current(self) -> _Group:
        return self.joined.current() if self.joined else self


def fused(steps: Iterable[tuple[Any, set[Buffer], set[Buffer]]]) -> list[Any]:
    """Takes steps with what they read and write, and returns them with loops for assignments.

    An assignment draws to itself the loops that nothing else waits for.
    """
    hazards: Hazards[_Group] = Hazards()
    groups = []
    for position, (step, reads, writes) in enumerate(steps):
        group = _Group(Loop([step]) if isinstance(step, Assignment) else step, position)
        groups.append(group)
        earlier = {other.current() for other in hazards.add(group, reads, writes)}
        for other in sorted(earlier, key=lambda other: -other.position):
            is_free = all(follower.current() in (group, other) for follower in other.followers)
            if is_free and (both := _both(other, group)):
                group.work, other.joined = both, group
            other.followers.add(group)
    return [group.work for group in groups if not group.joined]


def _both(first: _Group, second: _Group) -> Loop | None:
    loops = isinstance(first.work, Loop) and isinstance(second.work, Loop)
    return first.work.then(second.work) if loops else None
