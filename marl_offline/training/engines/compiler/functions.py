"""Mathematical functions as formulas, which vectorise where calls to a C library would not.

They are right to a few units in the last place of a float32, and pass on NaN as PyTorch does.
"""

import math
from collections.abc import Sequence

from marl_offline.training.engines.compiler.expressions import (
    BITS,
    FLOAT,
    Expr,
    Operand,
    apply,
    promoted,
    where,
)

LOG_2_HEAD = 355 / 512  # its product with an exponent is exact
LOG_2_TAIL = math.log(2) - LOG_2_HEAD
ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which the sum's low bits then hold
ROUNDER_BITS, ROOT_HALF_BITS = 0x4B400000, 0x3F3504F3
MANTISSA, EXPONENT_BIAS = 23, 127


def sqrt(x: Expr) -> Expr:
    return apply("sqrt", x, least=FLOAT)


def absolute(x: Expr) -> Expr:
    return apply("fabs", x) if x.dtype == FLOAT else where(x < 0, -x, x)


def maximum(x: Expr, y: Expr) -> Expr:
    return where((x > y) | x.ne(x), x, y)


def minimum(x: Expr, y: Expr) -> Expr:
    return where((x < y) | x.ne(x), x, y)


def clamp(x: Expr, low: Operand | None = None, high: Operand | None = None) -> Expr:
    if low is not None:
        x = maximum(x, low) if isinstance(low, Expr) else where(x < low, low, x)
    if high is not None:
        x = minimum(x, high) if isinstance(high, Expr) else where(x > high, high, x)
    return x


def lerp(start: Expr, end: Expr, weight: Operand) -> Expr:
    """Exact at both ends."""
    (share,), gap = promoted(weight, least=FLOAT), end - start
    return where(absolute(share) < 0.5, start + share * gap, end - gap * (1 - share))


def _multiply_add(x: Operand, y: Operand, z: Operand) -> Expr:
    return apply("fmuladd", x, y, z, least=FLOAT)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The highest power comes first."""
    (total,) = promoted(coefficients[0], least=FLOAT)
    for coefficient in coefficients[1:]:
        total = _multiply_add(total, x, coefficient)
    return total


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """`k` and `q` such that `exp(x) = 2^k (1 + q)`."""
    rounded = _multiply_add(x, 1 / math.log(2), ROUNDER)
    whole = rounded - ROUNDER
    rest = _multiply_add(whole, -LOG_2_TAIL, _multiply_add(whole, -LOG_2_HEAD, x))
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(7, 0, -1)])
    return rounded.viewed_as(BITS) - ROUNDER_BITS, rest * series


def _power_of_2(exponent: Expr) -> Expr:
    return ((exponent + EXPONENT_BIAS) << MANTISSA).viewed_as(FLOAT)


def exp(x: Expr) -> Expr:
    exponent, rest = _split_exp(clamp(x, -104.0, 89.0))
    half = exponent >> 1  # two factors reach both 0 and infinity
    return (rest + 1) * _power_of_2(half) * _power_of_2(exponent - half)


def _bounded_expm1(x: Expr) -> Expr:
    """`exp(x) - 1`, for an `x` within ±87."""
    exponent, rest = _split_exp(x)
    scale = _power_of_2(exponent)
    return _multiply_add(rest, scale, scale - 1)


def negative_expm1(x: Expr) -> Expr:
    """`exp(min(x, 0)) - 1`."""
    return _bounded_expm1(clamp(x, -87.0, 0.0))


def tanh(x: Expr) -> Expr:
    grown = _bounded_expm1(clamp(x * 2.0, -20.0, 20.0))
    return grown / (grown + 2)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(x * -1.0))


def log(x: Expr) -> Expr:
    x = x.to(FLOAT)
    bits = x.viewed_as(BITS)
    exponent = (bits - ROOT_HALF_BITS) >> MANTISSA
    near_1 = (bits - (exponent << MANTISSA)).viewed_as(FLOAT)
    ratio = (near_1 - 1) / (near_1 + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in range(9, 0, -2)])
    found = _multiply_add(exponent.to(FLOAT), math.log(2), series)
    return where(x > 0, where(x < math.inf, found, x), where(x.eq(0), -math.inf, math.nan))


def log1p(x: Expr) -> Expr:
    """The last factor undoes the rounding of `1 + x`."""
    whole = x + 1.0
    return where(whole.eq(1) | whole.eq(math.inf), x, log(whole) * (x / (whole - 1)))
