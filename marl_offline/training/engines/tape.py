"""Records the tensor operations of one update: sampling, both passes and the optimiser."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from marl_offline.errors import TrainingError

aten = torch.ops.aten
UNFILLED = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}


@dataclass(eq=False)
class Buffer:
    """A block of memory. A temporary one has no storage until the tape is laid out."""

    size: int
    storage: torch.UntypedStorage | None


@dataclass(frozen=True)
class View:
    """A tensor, as a place in a buffer."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass
class Call:
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View | None]  # empty if the operator works in place
    writes: list[Buffer] = field(default_factory=list)

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in _within((self.args, list(self.kwargs.values())), View)]

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.operator.tags


def _within(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _within(item, kind)
    elif isinstance(value, kind):
        yield value


def substitute(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each instance of `kind` in an operator's arguments."""
    if isinstance(value, dict):
        return {key: substitute(item, kind, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(substitute(item, kind, change) for item in value)
    return change(value) if isinstance(value, kind) else value


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.buffers: dict[StorageWeakRef, Buffer] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # saves importing the compiler

    def _view(self, tensor: Tensor, temporary: bool = False) -> View:
        storage = tensor.untyped_storage()
        fresh = Buffer(storage.nbytes(), None if temporary else storage)
        buffer = self.buffers.setdefault(StorageWeakRef(storage), fresh)
        offset = int(tensor.storage_offset())
        return View(buffer, tensor.dtype, offset, tuple(tensor.shape), tensor.stride())

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        _refuse_host_read(operator, args)
        if operator is aten.lift_fresh.default:  # `torch.tensor(...)` starts anew in every step
            operator = aten.clone.default
        view_args, view_kwargs = substitute((args, kwargs or {}), Tensor, self._view)
        call = Call(operator, view_args, view_kwargs, results=[])
        result = operator(*args, **kwargs or {})
        if torch.Tag.inplace_view in operator.tags:
            return result
        names = [argument.name for argument in operator._schema.arguments]
        given = dict(zip(names, call.args, strict=False)) | call.kwargs
        changed = [given.get(a.name) for a in operator._schema.arguments if a.is_write]
        call.writes = [view.buffer for view in _within(changed, View)]
        outputs = result if isinstance(result, list | tuple) else [result]
        views = [None if out is None else self._view(out, temporary=True) for out in outputs]
        made = [view.buffer for view in views if view and view.buffer not in call.reads]
        if made:
            call.results, call.writes = views, call.writes + made
        if call.writes:  # a view of fixed memory needs no replay
            self.calls.append(call)
        return result


def _refuse_host_read(operator: Any, args: Any) -> None:
    if operator is aten.index.Tensor:
        depends = any(index.dtype == torch.bool for index in _within(args[1], Tensor))
    else:
        depends = bool(
            {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
        )
    if depends:
        raise _host_read(str(operator))


def _host_read(how: str) -> TrainingError:
    return TrainingError(
        f"The update reads a tensor's value on the host ({how}), so it cannot be replayed. "
        "Use masks in place of .item(), `if` or boolean indexing, or engine=eager."
    )


class _HostReadGuard(TorchFunctionMode):
    """Catches the reads that go around the dispatcher."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise _host_read(function.__name__)
        return function(*args, **kwargs or {})


def record(step: Callable[[], None]) -> list[Call]:
    """Run `step` once, and return its calls."""
    with _Recorder() as recorder, _HostReadGuard():
        step()
    return recorder.calls
