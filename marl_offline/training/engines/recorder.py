"""Takes one ordinary step while taping it. It notes what a replay would miss, and stops nothing."""

import gc
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from marl_offline.training.engines.tape import CHECK, Buffer, Call, View, aten, substitute, within
from marl_offline.training.engines.watch import Watch, host_read

NAMESPACES = {"aten", "prims"}
DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
UNDECLARED_WRITES = {"running_mean", "running_var"}  # batch normalisation's schema omits them
READS_GRAD_MODE = {"aten::mkldnn_rnn_layer"}  # it keeps a workspace only for a backward pass
# These read values without telling the dispatcher: always, or from a list of tensors.
READS = {"__float__", "__int__", "__index__", "_pack_padded_sequence", "_pad_packed_sequence"}
READS_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}


class Recorder(TorchDispatchMode):
    def __init__(self, roots: dict[str, Any]) -> None:
        super().__init__()
        self.watch = Watch(roots)
        self.calls: list[Call] = []
        self.buffers: dict[StorageWeakRef, Buffer] = {}
        self.overwritten: dict[Buffer, tuple[Tensor, Tensor]] = {}  # memory, and what it held
        self.validating = False
        self.uses_host = False  # whether the CPU draws numbers or changes lasting memory

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves importing the compiler

    def record(self, step: Callable[[], object]) -> list[Call]:
        with torch.autograd.set_multithreading_enabled(False), self, _Functions(self), self.watch:
            step()
        self.watch.compare()
        if not self.watch.obstacle and self._has_survivors():
            gc.collect()
            if self._has_survivors():
                self.watch.note("keeps a new tensor for later steps")
        return self.calls

    def _has_survivors(self) -> bool:
        made = (ref for ref, buffer in self.buffers.items() if buffer.storage is None)
        return not all(ref.expired() for ref in made)

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with self.watch.paused():
            # `torch.tensor(...)` starts anew in every step, unlike the memory of a NumPy array.
            if operator is aten.lift_fresh.default and args[0].untyped_storage().resizable():
                operator = aten.clone.default
            call = self._attempt(partial(self._begin, operator, args, kwargs))
            result = operator(*args, **kwargs)
            if call:
                self._attempt(partial(self._finish, call, result))
            return result

    def _attempt(self, taping: Callable[[], Call | None]) -> Call | None:
        """The step must go on, whatever the tensors are and whatever PyTorch has dropped."""
        try:
            return None if self.watch.obstacle else taping()
        except Exception as error:
            self.watch.note(f"cannot be taped with this PyTorch ({error})")
            return None

    def _begin(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Call | None:
        if self.validating and args[0].dtype == torch.bool:
            self.calls.append(Call(CHECK, (self._view(args[0]),), {}, results=[]))
            return None
        if obstacle := _obstacle(operator, args, kwargs):
            self.watch.note(obstacle)
            return None
        if torch.Tag.inplace_view in operator.tags:
            if operator.overloadpacket in (aten.set_, aten.resize_, aten.resize_as_):
                self.watch.note(f"moves a tensor's memory ({operator})")
            return None
        view_args, view_kwargs = substitute((args, kwargs), Tensor, self._view)
        call = Call(operator, view_args, view_kwargs, results=[])
        call.grad_enabled = operator.name() in READS_GRAD_MODE and torch.is_grad_enabled()
        arguments = operator._schema.arguments
        given = dict(zip((a.name for a in arguments), call.args, strict=False)) | call.kwargs
        changed = [
            given.get(a.name) for a in arguments if a.is_write or a.name in UNDECLARED_WRITES
        ]
        for view in within(changed, View):
            call.writes.append(view.buffer)
            self._remember(view)
        return call

    def _remember(self, view: View) -> None:
        storage = view.buffer.storage
        if storage is not None and view.buffer not in self.overwritten:
            memory = torch.empty(0, dtype=view.dtype, device=storage.device).set_(storage)
            self.overwritten[view.buffer] = memory, memory.clone()
            self.uses_host |= memory.is_cpu

    def _finish(self, call: Call, result: Any) -> None:
        outputs = result if isinstance(result, list | tuple) else [result]
        if not all(out is None or _is_plain(out) for out in outputs):
            self.watch.note(f"gets something other than a dense tensor from {call.operator}")
            return
        views = [None if out is None else self._view(out, temporary=True) for out in outputs]
        reads = call.reads
        made = [view.buffer for view in views if view and view.buffer not in reads]
        if made:
            call.results, call.writes = views, call.writes + made
        if call.writes:  # a view of fixed memory needs no replay
            self.calls.append(call)
            self.uses_host |= call.is_random and any(out.is_cpu for out in within(outputs, Tensor))

    def _view(self, tensor: Tensor, temporary: bool = False) -> View:
        storage = tensor.untyped_storage()
        fresh = Buffer(storage.nbytes(), None if temporary else storage)
        buffer = self.buffers.setdefault(StorageWeakRef(storage), fresh)
        offset = int(tensor.storage_offset())
        return View(buffer, tensor.dtype, offset, tuple(tensor.shape), tensor.stride())


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_conj() or value.is_neg())
    )


def _obstacle(operator: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    if operator is aten.index.Tensor:
        depends = any(index.dtype in (torch.bool, torch.uint8) for index in within(args[1], Tensor))
    else:
        depends = not DATA_DEPENDENT.isdisjoint(operator.tags)
    if depends:
        return host_read(".item(), `if` or the like" if "scalar" in str(operator) else operator)
    if operator.namespace not in NAMESPACES:
        return f"calls the operator {operator}, whose effects are unknown"
    for value in within((args, list(kwargs.values())), (Tensor, torch.Generator)):
        if isinstance(value, torch.Generator):
            return "draws from a torch.Generator of its own"
        if not _is_plain(value):
            return f"passes something other than a dense tensor to {operator}"
    return None


class _Functions(TorchFunctionMode):
    """Tells the reads that only validate from those that go around the dispatcher."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if function is functional.one_hot:
            return _one_hot(*args, **kwargs)
        if _reads_values(name, args, kwargs):
            self.recorder.watch.note(host_read(name))
        caller = sys._getframe(1).f_globals.get("__name__") if name == "__bool__" else None
        self.recorder.validating = caller == "torch.distributions.distribution"
        try:
            return function(*args, **kwargs)
        finally:
            self.recorder.validating = False


def _reads_values(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name in READS_LISTS:
        lists = [value for value in (*args, *kwargs.values()) if isinstance(value, list | tuple)]
    elif name in ("__getitem__", "__setitem__"):
        indices = args[1] if isinstance(args[1], tuple) else [args[1]]
        lists = [index for index in indices if isinstance(index, list | tuple)]
    elif name == "tensor_split":
        lists = [args[1:], list(kwargs.values())]
    else:
        return name in READS
    return next(within(lists, Tensor), None) is not None


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the range of the classes on the host. `scatter_` checks it too."""
    if num_classes < 0 or input.dtype != torch.int64:
        return functional.one_hot(input, num_classes)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input[..., None], 1)
