"""States a call as assignments and products, where a rule here or in `pointwise` covers it."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from marl_offline.training.engines.compiler import functions as f
from marl_offline.training.engines.compiler.expressions import (
    BOOL,
    FLOAT,
    INT,
    TYPES,
    Expr,
    checked,
    load,
    pick,
    where,
)
from marl_offline.training.engines.compiler.pointwise import FORMULAS, Unsupported, require
from marl_offline.training.engines.compiler.statements import (
    Assignment,
    Product,
    Reduction,
    Statement,
    positions,
    temporary,
)
from marl_offline.training.engines.tape import Call, View, within

Statements = Iterator[Statement]
# The recorded result already shows what these ask for.
SETTLED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "keepdim"}
SETTLED |= {"half_to_float", "input_dtype", "sparse_grad"}
MAX_SCATTERED = 16  # a scatter is compiled as a comparison with each index
MAX_SUMMED = 2**16  # beyond this, a running sum drifts, which PyTorch's sum in stages does not
SUM = Reduction(Expr.__add__, 0)
MAX, MIN = Reduction(f.maximum, -math.inf), Reduction(f.minimum, math.inf)
ANY, ALL = Reduction(Expr.__or__, False), Reduction(Expr.__and__, True)

RULES: dict[str, Callable[..., Statements]] = {}


def lowered(call: Call) -> list[Statement] | None:
    """None leaves the call to PyTorch."""
    views = list(within((call.args, list(call.kwargs.values()), call.results), View))
    if any(view.dtype not in TYPES or 0 in view.shape for view in views):
        return None
    rule, parameters = _rule_for(call.operator)
    if rule is None:
        return None
    given = dict(zip((p.name for p in parameters), call.args, strict=False)) | call.kwargs
    values = [given.get(p.name, p.default_value) for p in parameters if p.name not in SETTLED]
    try:
        statements = list(rule(call.results or [call.args[0]], *values))
    except Unsupported:
        return None
    return None if any(map(_overlaps_itself, statements)) else statements


@cache
def _rule_for(operator: Any) -> tuple[Callable[..., Statements] | None, list[Any]]:
    name, _, overload = operator.name().removeprefix("aten::").partition(".")
    name, parameters = name.removesuffix("_"), operator._schema.arguments
    count = sum(p.name not in SETTLED for p in parameters)
    if any(p.is_out for p in parameters):
        return None, []
    if (formula := FORMULAS.get(name)) and _takes(formula, count):
        return partial(_pointwise, formula), parameters
    rule = RULES.get(f"{name}.{overload}") or RULES.get(name)
    return (rule if rule and _takes(rule, 1 + count) else None), parameters


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        return bool(inspect.signature(function).bind(*range(count)))
    except TypeError:
        return False


def _overlaps_itself(statement: Statement) -> bool:
    if not isinstance(statement, Assignment):
        return False
    target = statement.target
    shared = (p for p in statement.places.values() if p.buffer is target.buffer and p != target)
    return target.buffer in statement.picked or not all(map(target.is_apart_from, shared))


def rule(*names: str) -> Callable[[Callable[..., Statements]], Callable[..., Statements]]:
    """A rule takes the call's results, then its arguments. `name.` is the plain overload alone."""

    def register(function: Callable[..., Statements]) -> Callable[..., Statements]:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _pointwise(formula: Callable[..., Any], results: list[View], *values: Any) -> Statements:
    out, operands = results[0], [load(v) if isinstance(v, View) else v for v in values]
    if out.dtype == FLOAT:  # integers would overflow on the way
        operands = [x.to(FLOAT) if isinstance(x, Expr) and x.dtype != BOOL else x for x in operands]
    elif out.dtype != BOOL:  # a float32 cannot hold every integer
        require(not any(isinstance(x, float) for x in operands))
    yield Assignment(out, formula(*operands))


# Reductions


def _kept(x: View, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """The shape that reducing leaves, with `keepdim`. No dimension at all means every one."""
    rank = len(x.shape)
    listed = [dims] if isinstance(dims, int) else dims or range(rank)
    reduced = {dim % rank for dim in listed} if rank else set()
    return tuple(1 if axis in reduced else size for axis, size in enumerate(x.shape))


def _reduce(kind: Reduction, results: list[View], x: View, dims: Any = None) -> Statements:
    require(kind not in (MAX, MIN) or x.dtype == FLOAT)
    require(dims != [] if kind in (ANY, ALL) else results[0].dtype != BOOL)
    terms = math.prod(x.shape) // math.prod(results[0].shape)
    require(kind.combine is not SUM.combine or terms <= MAX_SUMMED)
    yield Assignment(results[0].with_ones(_kept(x, dims)), x, kind)


RULES |= {"sum": partial(_reduce, SUM), "any": partial(_reduce, ANY), "all": partial(_reduce, ALL)}
RULES |= dict.fromkeys(("amax", "max."), partial(_reduce, MAX))
RULES |= dict.fromkeys(("amin", "min."), partial(_reduce, MIN))


def _mean_of(x: View, kept: tuple[int, ...]) -> Reduction:
    count = math.prod(x.shape) // math.prod(kept)
    return SUM._replace(finish=lambda total: total / count)


@rule("mean")
def _mean(results: list[View], x: View, dims: Any = None) -> Statements:
    return _reduce(_mean_of(x, _kept(x, dims)), results, x, dims)


@rule("linalg_vector_norm")
def _norm(results: list[View], x: View, order: float, dims: Any) -> Statements:
    require(order == 2)
    out, value = results[0].with_ones(_kept(x, dims)), load(x)
    yield Assignment(out, value * value, SUM._replace(finish=f.sqrt))


def _extreme(kind: Reduction, results: list[View], x: View, dim: int) -> Statements:
    require(x.dtype == FLOAT and x.shape)
    best, index = (result.with_ones(_kept(x, dim)) for result in results)
    yield Assignment(best, x, kind)
    value, size = load(x), x.shape[dim]
    found = where(value.eq(best) | value.ne(value), positions(x.shape, dim % len(x.shape)), size)
    yield Assignment(index, found, Reduction(f.minimum, size))


RULES |= {"max.dim": partial(_extreme, MAX), "min.dim": partial(_extreme, MIN)}


@rule("logsumexp")
def _logsumexp(results: list[View], x: View, dims: list[int]) -> Statements:
    out, peak = results[0].with_ones(_kept(x, dims)), temporary(_kept(x, dims))
    yield Assignment(peak, x, MAX._replace(finish=lambda m: where(f.absolute(m) < math.inf, m, 0)))
    yield Assignment(out, f.exp(load(x) - peak), SUM)
    yield Assignment(out, f.log(load(out)) + peak)


@rule("_softmax")
def _softmax(results: list[View], x: View, dim: int) -> Statements:
    out, peak, total = results[0], temporary(_kept(x, dim)), temporary(_kept(x, dim))
    yield Assignment(peak, x, MAX)
    yield Assignment(out, f.exp(load(x) - peak))
    yield Assignment(total, out, SUM)
    yield Assignment(out, load(out) / total)


@rule("_log_softmax")
def _log_softmax(results: list[View], x: View, dim: int) -> Statements:
    out, peak, total = results[0], temporary(_kept(x, dim)), temporary(_kept(x, dim))
    yield Assignment(out, x)
    yield Assignment(peak, out, MAX)
    yield Assignment(total, f.exp(load(out) - peak), SUM._replace(finish=f.log))
    yield Assignment(out, load(out) - peak - total)


@rule("_softmax_backward_data")
def _softmax_backward(results: list[View], grad: View, y: View, dim: int) -> Statements:
    yield Assignment(total := temporary(_kept(y, dim)), load(grad) * y, SUM)
    yield Assignment(results[0], (load(grad) - total) * y)


@rule("_log_softmax_backward_data")
def _log_softmax_backward(results: list[View], grad: View, y: View, dim: int) -> Statements:
    yield Assignment(total := temporary(_kept(y, dim)), grad, SUM)
    yield Assignment(results[0], load(grad) - f.exp(load(y)) * total)


@rule("native_layer_norm")
def _layer_norm(
    results: list[View], x: View, _: Any, gain: View | None, bias: View | None, epsilon: float
) -> Statements:
    out, mean, inverse = results
    average, centred = _mean_of(x, mean.shape), load(x) - mean
    yield Assignment(mean, x, average)
    to_inverse = SUM._replace(finish=lambda total: 1 / f.sqrt(average.finish(total) + epsilon))
    yield Assignment(inverse, centred * centred, to_inverse)
    value = centred * inverse * (gain or 1)
    yield Assignment(out, value + bias if bias else value)


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    results: list[View | None], grad: View, x: View, _: Any, mean: View, inverse: View,
    gain: View | None, *unused: Any,
) -> Statements:  # fmt: skip
    to_input, to_gain, to_bias = results
    normal, scaled = (load(x) - mean) * inverse, load(grad) * (gain or 1)
    if to_input:
        level, slope = temporary(mean.shape), temporary(mean.shape)
        yield Assignment(level, scaled, _mean_of(x, mean.shape))
        yield Assignment(slope, scaled * normal, _mean_of(x, mean.shape))
        yield Assignment(to_input, (scaled - level - normal * slope) * inverse)
    if to_gain:
        yield Assignment(to_gain, normal * grad, SUM)
    if to_bias:
        yield Assignment(to_bias, grad, SUM)


# Slices and indices


@rule("cat")
def _cat(results: list[View], parts: list[View], dim: int) -> Statements:
    start = 0
    for part in parts:
        yield Assignment(results[0].narrow(dim, start, part.shape[dim]), part)
        start += part.shape[dim]


@rule("stack")
def _stack(results: list[View], parts: list[View], dim: int) -> Statements:
    for index, part in enumerate(parts):
        yield Assignment(results[0].select(dim, index), part)


def _among_zeros(whole: View, part: View, value: View) -> Statements:
    if math.prod(part.shape) < math.prod(whole.shape):
        yield Assignment(whole, 0)
    yield Assignment(part, value)


@rule("select_backward")
def _select_backward(results: list[View], grad: View, _: Any, dim: int, index: int) -> Statements:
    return _among_zeros(results[0], results[0].select(dim, index), grad)


@rule("slice_backward")
def _slice_backward(
    results: list[View], grad: View, _: Any, dim: int, start: int, stop: int, step: int
) -> Statements:
    out = results[0]
    kept = range(out.shape[dim])[start:stop:step]
    return _among_zeros(out, out.narrow(dim, kept.start, len(kept), step), grad)


@rule("arange.")
def _arange(results: list[View], _: Any) -> Statements:
    yield Assignment(results[0], positions(results[0].shape, 0))


@rule("gather")
def _gather(results: list[View], x: View, dim: int, index: View) -> Statements:
    require(x.shape and len(index.shape) == len(x.shape) and index.dtype == INT)
    source = replace(x.narrow(dim, 0, 1, step=0), shape=index.shape)
    yield Assignment(results[0], pick(source, index, x.strides[dim], x.shape[dim]))


@rule("index_select")
def _index_select(results: list[View], x: View, dim: int, index: View) -> Statements:
    require(x.shape and index.shape)
    along = positions(results[0].shape, dim % len(x.shape))
    strides = tuple(stride * index.strides[0] for stride in along.strides)
    return _gather(results, x, dim, replace(index, shape=along.shape, strides=strides))


@rule("scatter_add")
def _scatter_add(results: list[View], x: View, dim: int, index: View, source: View) -> Statements:
    require(x.shape and source.shape == index.shape and _kept(x, dim) == _kept(index, dim))
    require(index.shape[dim] <= MAX_SCATTERED and index.dtype == INT)
    total, place = load(x), positions(x.shape, dim % len(x.shape))
    for i in range(index.shape[dim]):
        chosen = checked(load(index.narrow(dim, i, 1)), x.shape[dim]).eq(place)
        total = total + where(chosen, source.narrow(dim, i, 1), 0)
    yield Assignment(results[0], total)


# Products and optimisers


@rule("bmm.", "mm.")
def _product(results: list[View], left: View, right: View) -> Statements:
    return _added_product(results, None, left, right, 1, 1)


@rule("baddbmm.", "addmm.")
def _added_product(
    results: list[View], start: View | None, left: View, right: View, beta: float, alpha: float
) -> Statements:
    require(beta == alpha == 1 and results[0].dtype == FLOAT)
    out, left, right = (x.expand_to((1, *x.shape)[-3:]) for x in (results[0], left, right))
    require(out.buffer not in (left.buffer, right.buffer))
    (count, rows, columns), depth = out.shape, left.shape[2]
    if min(rows, columns, depth) > 1:
        require(out.strides[2] == 1)
        yield Product(out, left, right, start and start.expand_to(out.shape))
        return
    total = temporary(out.shape) if start else out
    terms = load(left.unsqueeze(3)) * right.unsqueeze(1)
    yield Assignment(total.with_ones((count, rows, 1, columns)), terms, SUM)
    if start:
        yield Assignment(out, load(total) + start)


@rule("_foreach_lerp.Scalar")
def _foreach_lerp(results: Any, starts: list[View], ends: list[View], weight: float) -> Statements:
    outs = starts if results[0] is starts else results
    for out, start, end in zip(outs, starts, ends, strict=True):
        yield Assignment(out, f.lerp(load(start), load(end), weight))


@rule("_fused_adam.tensor_lr")
def _adam(
    results: Any, weights: list[View], gradients: list[View], means: list[View],
    squares: list[View], _: Any, counts: list[View], rate: View, first: float, second: float,
    decay: float, epsilon: float, *variants: Any,
) -> Statements:  # fmt: skip
    require(results[0] is weights and len(set(counts)) == 1 and first and second)
    require(not decay and not any(variants))
    size, correction = temporary(()), temporary(())
    unbiased = [-f.negative_expm1(load(counts[0]) * math.log(beta)) for beta in (first, second)]
    yield Assignment(size, load(rate) / unbiased[0])
    yield Assignment(correction, 1 / f.sqrt(unbiased[1]))
    for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
        grad = load(gradient)
        yield Assignment(mean, load(mean) + (grad - mean) * (1 - first))
        yield Assignment(square, load(square) * second + grad * (1 - second) * grad)
        spread = f.sqrt(load(square)) * correction + epsilon
        yield Assignment(weight, load(weight) - load(mean) * size / spread)
