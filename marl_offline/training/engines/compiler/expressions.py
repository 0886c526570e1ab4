"""Formulas for one element of a tensor, with PyTorch's type promotion."""

from dataclasses import dataclass
from typing import Any

import torch

from marl_offline.training.engines.tape import View

BOOL, BITS, INT, FLOAT = TYPES = torch.bool, torch.int32, torch.int64, torch.float32
type Operand = Expr | View | float


@dataclass(eq=False, slots=True)
class Expr:
    operation: str
    dtype: torch.dtype
    operands: tuple[Expr, ...] = ()
    detail: Any = None  # a constant's value, or the view that is read

    def to(self, dtype: torch.dtype) -> Expr:
        return self if dtype == self.dtype else Expr("convert", dtype, (self,))

    def viewed_as(self, dtype: torch.dtype) -> Expr:
        return Expr("bitcast", dtype, (self,))

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other, least=BITS)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other, least=BITS)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self, least=BITS)

    def __mul__(self, other: Operand) -> Expr:
        if isinstance(other, int) and other == 1:
            return self
        return apply("mul", self, other, least=BITS)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other, least=FLOAT)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self, least=FLOAT)

    def __neg__(self) -> Expr:
        return self * -1

    def __and__(self, other: Operand) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("or", self, other)

    def __invert__(self) -> Expr:
        return apply("xor", self, True if self.dtype == BOOL else -1)

    def __lshift__(self, other: int) -> Expr:
        return apply("shl", self, other)

    def __rshift__(self, other: int) -> Expr:
        return apply("ashr", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return compare("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return compare("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return compare("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return compare("le", other, self)

    def eq(self, other: Operand) -> Expr:
        return compare("eq", self, other)

    def ne(self, other: Operand) -> Expr:
        return compare("ne", self, other)

    __radd__, __rmul__ = __add__, __mul__


def load(view: View) -> Expr:
    return Expr("load", view.dtype, detail=view)


def checked(index: Expr, limit: int) -> Expr:
    """An index that stops the update unless it is from 0 to `limit - 1`."""
    return Expr("checked", INT, promoted(index, limit))


def pick(source: View, index: View, stride: int, limit: int) -> Expr:
    """Reads `source`, moved on by `stride` elements times the index."""
    return Expr(
        "pick", source.dtype, (checked(load(index), limit), *promoted(index, stride)[1:]), source
    )


def promoted(*operands: Operand, least: torch.dtype = BOOL) -> tuple[Expr, ...]:
    """The operands in their common type. A Python integer yields to any other integer's."""
    values = [load(x) if isinstance(x, View) else x for x in operands]
    kinds = {x.dtype if isinstance(x, Expr) else type(x) for x in values}
    if FLOAT in kinds or float in kinds or least == FLOAT:
        dtype = FLOAT
    elif BITS in kinds and INT not in kinds:
        dtype = BITS
    else:
        dtype = BOOL if least == BOOL and kinds <= {BOOL, bool} else INT
    return tuple(
        x.to(dtype) if isinstance(x, Expr) else Expr("constant", dtype, detail=x) for x in values
    )


def apply(operation: str, *operands: Operand, least: torch.dtype = BOOL) -> Expr:
    values = promoted(*operands, least=least)
    return Expr(operation, values[0].dtype, values)


def compare(operation: str, left: Operand, right: Operand) -> Expr:
    return Expr(operation, BOOL, promoted(left, right, least=BITS))


def where(condition: Expr, chosen: Operand, other: Operand) -> Expr:
    values = promoted(chosen, other)
    return Expr("select", values[0].dtype, (condition, *values))


def nodes(root: Expr) -> dict[Expr, None]:
    """Each part of a formula once, in a fixed order."""
    found, waiting = {root: None}, [root]
    while waiting:
        for operand in waiting.pop().operands:
            if operand not in found:
                found[operand] = None
                waiting.append(operand)
    return found
