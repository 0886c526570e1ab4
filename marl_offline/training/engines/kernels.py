"""Binds a recorded call to the fastest CPU kernel that writes into its fixed result."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from marl_offline.training.engines.tape import CHECK, UNFILLED, Call, aten

Kernel = Callable[[], Any]

FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format"}
ONEDNN_LEAST_WORK = 1_500_000  # multiplications; below this, its cost per call outweighs its rate
DIRECT, LINEAR = "_op", "_linear_pointwise"  # private to PyTorch, so used only where they exist
NARROW = 32  # MKL takes as long over fewer columns as over this many


@cache
def prefers_onednn() -> bool:
    """MKL, PyTorch's default for products, runs at about half of oneDNN's rate on AMD's CPUs."""
    name = str(torch.cpu.get_capabilities().get("cpu_name", ""))
    return (
        "AMD" in name and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    )


def bind(
    call: Call, args: Any, kwargs: dict[str, Any], results: list[Any], fused: bool, tuned: bool
) -> list[Kernel]:
    operator, onednn = call.operator, tuned and prefers_onednn()
    if operator is CHECK:
        return [partial(_check, *args)]
    if operator.overloadpacket in UNFILLED:
        return []
    if fused and operator.namespace == "marl_offline":
        from marl_offline.training.engines import fused_gru

        arrays = (tensor.numpy() for tensor in args[1:])
        return [partial(getattr(fused_gru, operator.overloadpacket.__name__), args[0], *arrays)]
    if not results:
        return [partial(_direct(operator), *args, **kwargs)]
    out = results[0]
    if operator.name() in ("aten::_to_copy", "aten::clone"):
        return [partial(out.copy_, args[0])]
    if operator is aten.relu.default:
        return [partial(torch.clamp_min, args[0], 0, out=out)]
    if operator in (aten.bmm.default, aten.baddbmm.default) and kwargs.keys() <= {"relu"}:
        bias = args[0] if len(args) == 3 else None
        return _products(out, args[-2], args[-1], bias, onednn, **kwargs)
    if operator is aten.tanh.default and onednn:  # MKL's tanh is as slow as its products
        two, minus_one = torch.tensor(2.0), torch.tensor(-1.0)
        doubled = partial(torch.mul, args[0], two, out=out)
        return [doubled, out.sigmoid_, partial(torch.add, minus_one, out, alpha=2, out=out)]
    variant = _out_variant(operator)
    if variant is None or call.grad_enabled or any(result is None for result in results):
        kernel: Kernel = partial(_direct(operator), *args, **kwargs)
        kernel = torch.enable_grad()(kernel) if call.grad_enabled else kernel
        return [partial(_call_and_copy, kernel, results)]
    arguments = variant._schema.arguments
    options = {a.name: kwargs[a.name] for a in arguments if a.name in kwargs}
    outs = zip((a.name for a in arguments if a.is_out), results, strict=True)
    return [partial(_direct(variant), *args, **options, **dict(outs))]


def _direct(operator: Any) -> Any:
    """The operator without its Python wrapper, where PyTorch offers that."""
    return getattr(operator, DIRECT, operator)


def _check(valid: Tensor) -> None:
    if not valid:
        raise ValueError(
            "A distribution was given a parameter or value that it does not allow. "
            "Use engine=eager to see which."
        )


@cache
def _out_variant(operator: Any) -> Any:
    """The overload that takes the same arguments and writes into given tensors, if any."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        arguments = overload._schema.arguments
        return [
            (a.name, str(a.type))
            for a in arguments
            if not a.is_out and a.name not in FACTORY_OPTIONS
        ]

    packet = operator.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        outs = [str(a.type) for a in overload._schema.arguments if a.is_out]
        if set(outs) == {"Tensor"} and inputs(overload) == inputs(operator):
            return overload
    return None


def _call_and_copy(kernel: Kernel, results: list[Tensor | None]) -> None:
    values = kernel()
    for result, value in zip(
        results, [values] if isinstance(values, Tensor) else values, strict=True
    ):
        if result is not None:
            result.copy_(value)


def _products(
    out: Tensor, left: Tensor, right: Tensor, bias: Tensor | None, onednn: bool, relu: bool = False
) -> list[Kernel]:
    """Kernels for `out = left @ right + bias` on stacks of matrices."""
    count, rows, columns = out.shape
    vector = min(rows, left.shape[-1], columns) == 1
    large = rows * left.shape[-1] * max(columns, NARROW) >= ONEDNN_LEAST_WORK
    plain = out.dtype == torch.float32 and (bias is None or bias.shape == (count, 1, columns))
    if large and plain and not vector and onednn and hasattr(torch.ops.mkldnn, LINEAR):
        biases = [None] * count if bias is None else bias[:, 0]
        return [
            _onednn_product(*parts, relu) for parts in zip(out, left, right, biases, strict=True)
        ]
    kernels: list[Kernel]
    if bias is None:
        kernels = [partial(torch.bmm, left, right, out=out)]
    else:
        kernels = [partial(torch.baddbmm, bias, left, right, out=out)]
    return kernels + [out.relu_] * relu


def _onednn_product(
    out: Tensor, left: Tensor, right: Tensor, bias: Tensor | None, relu: bool
) -> Kernel:
    linear = _direct(getattr(torch.ops.mkldnn, LINEAR).default)
    activation = "relu" if relu else "none"
    # oneDNN copies a transposed left factor, so a weight gradient puts its smaller one there.
    if bias is None and not left.is_contiguous() and right.numel() < left.numel() // 2:
        out, left, right = out.T, right.T, left.T
    weight = right.T
    if weight.is_contiguous() or right.is_contiguous():
        return lambda: out.copy_(linear(left, weight, bias, activation, [], ""))
    return lambda: out.copy_(linear(left, weight.contiguous(), bias, activation, [], ""))
