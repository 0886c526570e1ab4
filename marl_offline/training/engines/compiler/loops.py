"""Writes a loop of assignments as vector code.

Addresses and constants come from a table, so loops that differ only in those share their code.
"""

import ctypes
import math
from collections.abc import Callable, Collection

import torch

from marl_offline.training.engines.compiler.expressions import BITS, BOOL, FLOAT, INT, Expr
from marl_offline.training.engines.compiler.fusion import Loop, nest_for
from marl_offline.training.engines.compiler.llvm import Function, host, retyped, type_of, vector
from marl_offline.training.engines.compiler.schedule import FAULT, Address, Step, Task
from marl_offline.training.engines.compiler.statements import POSITIONS, Assignment, Place
from marl_offline.training.engines.tape import Buffer

IN_REGISTERS = {FLOAT: "float", INT: "i64", BITS: "i32", BOOL: "i1"}
IN_MEMORY = IN_REGISTERS | {BOOL: "i8"}
COMPARISONS = {"lt": ("olt", "slt"), "le": ("ole", "sle"), "eq": ("oeq", "eq"), "ne": ("une", "ne")}
UNROLLING, LIGHT_WORK, LONG = 4, 6, 8192  # long, light reductions keep several vectors in flight

Offsets = dict[tuple[int, ...], str]  # for each set of strides


def loop_step(loop: Loop, needed: Collection[Buffer]) -> Step | None:
    """Only what outlives the update or is `needed` by later steps is stored."""
    stored = {p for p in loop.written if p.buffer.storage is not None or p.buffer in needed}
    wanted, kept = set(stored), list[Assignment]()
    for assignment in reversed(loop.assignments):
        if assignment.target in wanted:
            wanted.remove(assignment.target)
            wanted.update(assignment.places.values())
            kept.insert(0, assignment)
    if not kept:
        return None
    task = _Writer(kept, wanted, stored).task()
    reads = {place.buffer for place in wanted} - {POSITIONS}
    return Step(reads, {place.buffer for place in stored}, [task])


class _Writer:
    def __init__(self, assignments: list[Assignment], loaded: set[Place], stored: set[Place]):
        self.assignments, self.code = assignments, Function()
        self.totals = [a for a in assignments if a.reduction]
        targets = dict.fromkeys(a.target for a in assignments if not a.reduction)
        self.stored = [place for place in targets if place in stored]
        places = dict.fromkeys(p for a in assignments for p in (*a.places.values(), a.target))
        work = sum(a.work for a in assignments)
        nest = nest_for(loaded | stored, self.totals[0].target if self.totals else None, work)
        assert nest
        self.nest, self.axis = nest, nest.vector_axis
        self.strides = {p: nest.strides(p.axes) for p in places if p in loaded or p in stored}
        most, length = host().lanes, nest.sizes[self.axis]
        if self.totals and work <= LIGHT_WORK and assignments[0].size >= LONG:
            most *= math.gcd(UNROLLING, math.ceil(length / most))
        self.lanes = min(most, 1 << (length - 1).bit_length())
        self.table: list[int | Address] = []
        self.entries: dict[object, str] = {}
        self.valid = self.lanes  # the lanes that hold elements of the tensors
        self.sums: list[str] = []

    def task(self) -> Task:
        axes = list(reversed(range(len(self.nest.sizes))))
        kept, reduced = ([a for a in axes if self.nest.reduced[a] == gone] for gone in (0, 1))
        offsets = dict.fromkeys(self.strides.values(), "i64 0")
        self._nested(kept, offsets, lambda outer: self._reduce(reduced, outer))
        return Task(self.code.code(), self.table)

    def _nested(self, axes: list[int], offsets: Offsets, body: Callable[[Offsets], None]) -> None:
        if not axes:
            body(offsets)
            return
        code, (axis, *inner) = self.code, axes
        size, step = self.nest.sizes[axis], self.lanes if axis == self.axis else 1

        def visit(index: str | None) -> None:
            moved = dict(offsets)
            for strides, offset in offsets.items():
                if index and strides[axis]:
                    moved[strides] = code.binary(
                        "add", offset, code.binary("mul", index, strides[axis])
                    )
            self._nested(inner, moved, body)

        whole = size - size % step
        if whole > step:
            with code.repeat(whole, step) as index:
                visit(index)
        elif whole:
            visit(None)
        if whole < size:
            self.valid = size - whole
            visit(f"i64 {whole}" if whole else None)
            self.valid = self.lanes

    def _reduce(self, axes: list[int], offsets: Offsets) -> None:
        code, across = self.code, self.nest.reduced[self.axis]
        self.sums = [code.variable(self._neutral(total)) for total in self.totals]
        self._nested(axes, offsets, self._body)
        for total, variable in zip(self.totals, self.sums, strict=True):
            assert total.reduction
            value = code.load(self._type(total.target.dtype), variable)
            half = self.lanes // 2 if across else 0
            while half:
                swapped = code.shuffle(value, value, [lane ^ half for lane in range(self.lanes)])
                value, half = self._apply(total.reduction.combine, total, value, swapped), half // 2
            value = self._apply(total.reduction.finish, total, value)
            self._store(value, total.target, offsets)

    def _body(self, offsets: Offsets) -> None:
        held: dict[Place, str] = {}
        for assignment in self.assignments:

            def read(node: Expr, *operands: str, assignment: Assignment = assignment) -> str:
                place = assignment.places[node.detail]
                if operands:
                    index = assignment.places[node.operands[0].operands[0].detail]
                    return self._pick(place, offsets, index, *operands)
                if place not in held:
                    held[place] = self._load(place, offsets[self.strides[place]])
                return held[place]

            value = self._value(assignment.value, {}, read)
            if assignment.reduction:
                self._accumulate(assignment, value)
            else:
                held[assignment.target] = value
        for place in self.stored:
            self._store(held[place], place, offsets)

    def _accumulate(self, total: Assignment, value: str) -> None:
        assert total.reduction
        code, variable = self.code, self.sums[self.totals.index(total)]
        if self.valid < self.lanes:
            value = code.select(self._mask(), value, self._neutral(total))
        so_far = code.load(type_of(value), variable)
        code.store(self._apply(total.reduction.combine, total, so_far, value), variable)

    # Values

    def _type(self, dtype: torch.dtype, names: dict[torch.dtype, str] = IN_REGISTERS) -> str:
        return f"<{self.lanes} x {names[dtype]}>"

    def _mask(self) -> str:
        return vector("i1", [lane < self.valid for lane in range(self.lanes)])

    def _neutral(self, total: Assignment) -> str:
        assert total.reduction
        return self._constant(total.reduction.neutral, total.target.dtype)

    def _entry(self, value: int | Address, kind: str) -> str:
        if (value, kind) not in self.entries:
            self.entries[value, kind] = self.code.entry(len(self.table), kind)
            self.table.append(value)
        return self.entries[value, kind]

    def _constant(self, value: float, dtype: torch.dtype) -> str:
        if dtype in (BOOL, BITS):
            return vector(IN_REGISTERS[dtype], [int(value)] * self.lanes)
        if (key := (repr(value), dtype)) not in self.entries:
            bits = float_bits(value) if dtype == FLOAT else int(value)
            with self.code.at_start():
                scalar = self._entry(bits, IN_REGISTERS[dtype])
                self.entries[key] = self.code.splat(scalar, self.lanes)
        return self.entries[key]

    def _apply(self, formula: Callable[..., Expr], total: Assignment, *values: str) -> str:
        known = {Expr("given", total.target.dtype): value for value in values}
        return self._value(formula(*known), known, None)

    def _value(self, node: Expr, known: dict[Expr, str], read: Callable[..., str] | None) -> str:
        if node not in known:
            operands = [self._value(operand, known, read) for operand in node.operands]
            if node.operation in ("load", "pick"):
                assert read
                known[node] = read(node, *operands)
            else:
                known[node] = self._operate(node, operands)
        return known[node]

    def _operate(self, node: Expr, operands: list[str]) -> str:
        code, operation = self.code, node.operation
        on_floats = bool(operands) and node.operands[0].dtype == FLOAT
        match operation:
            case "constant":
                return self._constant(node.detail, node.dtype)
            case "select":
                return code.select(*operands)
            case "checked":
                return self._checked(*operands)
            case "convert":
                return self._convert(operands[0], node.operands[0].dtype, node.dtype)
            case "bitcast":
                return code.convert("bitcast", operands[0], self._type(node.dtype))
            case "sqrt" | "fabs" | "fmuladd":
                return code.intrinsic(operation, *operands)
            case "lt" | "le" | "eq" | "ne":
                floats, integers = COMPARISONS[operation]
                return code.compare(
                    f"fcmp {floats}" if on_floats else f"icmp {integers}", *operands
                )
        return code.binary("f" * on_floats + operation, *operands)

    def _convert(self, value: str, source: torch.dtype, target: torch.dtype) -> str:
        code, kind = self.code, self._type(target)
        if target == BOOL:
            predicate = "fcmp une" if source == FLOAT else "icmp ne"
            return code.compare(predicate, value, f"{type_of(value)} zeroinitializer")
        if source == BOOL:
            return code.convert("uitofp" if target == FLOAT else "zext", value, kind)
        if target == FLOAT:
            return code.convert("sitofp", value, kind)
        if source != FLOAT:
            return code.convert("sext" if target == INT else "trunc", value, kind)
        return code.emit(kind, f"freeze {code.convert('fptosi', value, kind)}")

    def _checked(self, index: str, limit: str) -> str:
        """A bad index is noted, and reads the first element."""
        code, zero = self.code, f"{type_of(index)} zeroinitializer"
        index = code.select(self._mask(), index, zero) if self.valid < self.lanes else index
        bad = code.compare("icmp uge", index, limit)
        with code.when(code.compare("icmp ne", code.convert("bitcast", bad, f"i{self.lanes}"), 0)):
            code.store("i64 1", self._entry(Address(FAULT, 0), "ptr"))
        return code.select(bad, zero, index)

    # Memory

    def _pointer(self, place: Place, offset: str) -> str:
        start = self._entry(Address(place.buffer, place.offset * place.dtype.itemsize), "ptr")
        return self.code.at(start, IN_MEMORY[place.dtype], offset)

    def _lane_offsets(self, place: Place) -> str:
        return vector("i64", [lane * self.strides[place][self.axis] for lane in range(self.lanes)])

    def _access(self, place: Place, offset: str) -> tuple[str, str | None]:
        """The pointer and mask of a vector."""
        pointer = self._pointer(place, offset)
        if self.strides[place][self.axis] == 1:
            return pointer, self._mask() if self.valid < self.lanes else None
        return self.code.at(
            pointer, IN_MEMORY[place.dtype], self._lane_offsets(place)
        ), self._mask()

    def _load(self, place: Place, offset: str) -> str:
        code = self.code
        if place.buffer is POSITIONS:
            return code.binary("add", code.splat(offset, self.lanes), self._lane_offsets(place))
        if self.strides[place][self.axis]:
            value = code.load(self._type(place.dtype, IN_MEMORY), *self._access(place, offset))
        else:
            one = code.load(IN_MEMORY[place.dtype], self._pointer(place, offset))
            value = code.splat(one, self.lanes)
        return self._convert(value, INT, BOOL) if place.dtype == BOOL else value

    def _pick(self, place: Place, offsets: Offsets, by: Place, index: str, stride: str) -> str:
        code, offset = self.code, offsets[self.strides[place]]
        if by in self.strides and not self.strides[by][self.axis]:  # the lanes share an index
            moved = code.binary("mul", code.first_lane(index), code.first_lane(stride))
            return self._load(place, code.binary("add", offset, moved))
        moves = code.binary("add", code.binary("mul", index, stride), self._lane_offsets(place))
        pointers = code.at(self._pointer(place, offset), IN_MEMORY[place.dtype], moves)
        value = code.load(self._type(place.dtype, IN_MEMORY), pointers, self._mask())
        return self._convert(value, INT, BOOL) if place.dtype == BOOL else value

    def _store(self, value: str, place: Place, offsets: Offsets) -> None:
        code, offset = self.code, offsets[self.strides[place]]
        if place.dtype == BOOL:
            value = code.convert("zext", value, retyped(value, "i8"))
        if self.strides[place][self.axis]:
            code.store(value, *self._access(place, offset))
        else:
            code.store(code.first_lane(value), self._pointer(place, offset))


def float_bits(value: float) -> int:
    return ctypes.c_int32.from_buffer(ctypes.c_float(value)).value
