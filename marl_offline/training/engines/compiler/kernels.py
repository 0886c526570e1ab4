"""Binds a recorded call to PyTorch's own kernel, writing into its fixed result."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from marl_offline.training.engines.tape import CHECK, Call, View, aten, substitute

Kernel = Callable[[], Any]

FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format"}
DIRECT = "_op"  # private to PyTorch, so used only where it exists


def bind(call: Call, tensor: Callable[[View], Tensor]) -> Kernel:
    operator = call.operator
    args, kwargs, results = substitute((call.args, call.kwargs, call.results), View, tensor)
    if operator is CHECK:
        return partial(_check, *args)
    if not results:
        return partial(_direct(operator), *args, **kwargs)
    if operator.name() in ("aten::_to_copy", "aten::clone"):
        return partial(results[0].copy_, args[0])
    if operator is aten.relu.default:
        return partial(torch.clamp_min, args[0], 0, out=results[0])
    variant = _out_variant(operator)
    if variant is None or call.grad_enabled or any(result is None for result in results):
        kernel: Kernel = partial(_direct(operator), *args, **kwargs)
        kernel = torch.enable_grad()(kernel) if call.grad_enabled else kernel
        return partial(_call_and_copy, kernel, results)
    arguments = variant._schema.arguments
    options = {a.name: kwargs[a.name] for a in arguments if a.name in kwargs}
    outs = zip((a.name for a in arguments if a.is_out), results, strict=True)
    return partial(_direct(variant), *args, **options, **dict(outs))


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
