"""PyTorch's element-wise operators as formulas, by name, with arguments in their schema's order."""

from collections.abc import Callable
from typing import Any

from marl_offline.training.engines.compiler import functions as f
from marl_offline.training.engines.compiler.expressions import (
    BOOL,
    FLOAT,
    INT,
    Expr,
    apply,
    promoted,
    where,
)


class Unsupported(Exception):
    """The call is left to PyTorch."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def _power(x: Expr, exponent: Any) -> Expr:
    require(isinstance(x, Expr) and not isinstance(exponent, Expr) and exponent in POWERS)
    return POWERS[exponent](x.to(FLOAT) if isinstance(exponent, float) else x)


def _remainder(x: Expr, divisor: Any) -> Expr:
    require(isinstance(divisor, int) and divisor > 0 and x.dtype == INT)
    rest = apply("srem", x, divisor)
    return where(rest < 0, rest + divisor, rest)


def _softplus(x: Expr, beta: float, threshold: float) -> Expr:
    return where(x * beta > threshold, x, f.log1p(f.exp(x * beta)) / beta)


def _elu(x: Expr, alpha: float, scale: float, input_scale: float) -> Expr:
    require(input_scale > 0)
    return where(x > 0, x, f.negative_expm1(x * input_scale) * alpha) * scale


def _elu_backward(
    grad: Expr, alpha: float, scale: float, input_scale: float, is_result: bool, x: Expr
) -> Expr:
    slope = x + alpha * scale if is_result else f.exp(x * input_scale) * (alpha * scale)
    return where(x <= 0, grad * input_scale * slope, grad * scale)


def _silu_backward(grad: Expr, x: Expr) -> Expr:
    gate = f.sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _sign(x: Expr) -> Expr:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


POWERS: dict[float, Callable[[Expr], Expr]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: f.sqrt,
    -1: lambda x: 1 / x,
}

FORMULAS: dict[str, Callable[..., Any]] = {
    # Arithmetic
    "add": lambda x, y, alpha: x + y * alpha,
    "sub": lambda x, y, alpha: x - y * alpha,
    "rsub": lambda x, y, alpha: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, y, z, value: x + y * value * z,
    "addcdiv": lambda x, y, z, value: x + y * value / z,
    "pow": _power,
    "remainder": _remainder,
    "lerp": f.lerp,
    "abs": f.absolute,
    "sign": _sign,
    "sgn": _sign,
    "sqrt": f.sqrt,
    "rsqrt": lambda x: 1 / f.sqrt(x),
    "exp": f.exp,
    "log": f.log,
    "log1p": f.log1p,
    # Choices
    "eq": Expr.eq,
    "ne": Expr.ne,
    "lt": Expr.__lt__,
    "le": Expr.__le__,
    "gt": Expr.__gt__,
    "ge": Expr.__ge__,
    "bitwise_and": Expr.__and__,
    "bitwise_or": Expr.__or__,
    "bitwise_not": Expr.__invert__,
    "logical_and": lambda x, y: x.to(BOOL) & y.to(BOOL),
    "logical_or": lambda x, y: x.to(BOOL) | y.to(BOOL),
    "logical_not": lambda x: ~x.to(BOOL),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, promoted(value)[0].to(x.dtype), x),
    "maximum": f.maximum,
    "minimum": f.minimum,
    "clamp": f.clamp,
    "clamp_min": lambda x, low: f.clamp(x, low),
    "clamp_max": lambda x, high: f.clamp(x, None, high),
    # Activations
    "relu": lambda x: f.clamp(x, 0),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "tanh": f.tanh,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid": f.sigmoid,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "silu": lambda x: x * f.sigmoid(x),
    "silu_backward": _silu_backward,
    "softplus": _softplus,
    "softplus_backward": lambda grad, x, beta, threshold: where(
        x * beta > threshold, grad, grad * f.sigmoid(x * beta)
    ),
    "elu": _elu,
    "elu_backward": _elu_backward,
    "softshrink": lambda x, width: x - f.clamp(x, -width, width),
    # Copies and constants
    "clone": lambda x: x,
    "_to_copy": lambda x: x,
    "copy": lambda _, x: x,
    "fill": lambda _, value: value,
    "scalar_tensor": lambda value: value,
    "full": lambda _, value: value,
    "full_like": lambda _, value: value,
    "new_full": lambda _, size, value: value,
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), lambda *_: 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), lambda *_: 1),
}
