"""An update's tasks, compiled or bound to PyTorch's kernels, on fixed memory."""

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from marl_offline.training.engines.compiler.kernels import Kernel, bind
from marl_offline.training.engines.compiler.llvm import Code, Library
from marl_offline.training.engines.compiler.schedule import LINE, Address, Schedule, Step, Task
from marl_offline.training.engines.tape import Buffer, View


class Executable:
    def __init__(self, steps: list[Step], threads: int, *extra: Code) -> None:
        """`extra` functions are compiled with the tasks' own."""
        self.schedule = Schedule(steps, threads)  # it keeps the lasting buffers alive
        block = np.zeros(self.schedule.size + LINE, np.uint8)  # NumPy asks for large pages
        self.memory = block[-block.ctypes.data % LINE :]
        tasks = [task for step in steps for task in step.tasks]
        self.library = Library([*extra, *(task.code for task in tasks if isinstance(task, Task))])
        self.kernels: list[Kernel] = []
        self.native: dict[int, tuple[int, np.ndarray]] = {}  # a function's address, and its table
        tensor = cache(self._tensor)
        for index, task in enumerate(tasks):
            if isinstance(task, Task):
                table = np.array(list(map(self._entry, task.table)), np.int64)
                self.native[index] = self.library.addresses[task.code], table
                self.kernels.append(partial(self.library.callable(task.code), table.ctypes.data))
            else:
                with torch.inference_mode():
                    self.kernels.append(bind(task, tensor))

    @torch.inference_mode()
    def run_in_order(self) -> None:
        for kernel in self.kernels:
            kernel()

    def raise_fault(self) -> None:
        if self.memory[0]:
            self.memory[0] = 0
            raise IndexError("An index was out of range. Use engine=eager to see which.")

    def _entry(self, value: int | Address) -> int:
        if isinstance(value, int):
            return value
        buffer, offset = value
        if buffer.storage is not None:
            return buffer.storage.data_ptr() + offset
        return self.memory.ctypes.data + self.schedule.offsets[buffer] + offset

    def _tensor(self, view: View) -> Tensor:
        empty = torch.empty(0, dtype=view.dtype, device="cpu")
        return empty.set_(self._storage(view.buffer), view.offset, view.shape, view.strides)

    def _storage(self, buffer: Buffer) -> torch.UntypedStorage:
        if buffer.storage is not None:
            return buffer.storage
        start = self.schedule.offsets[buffer]
        return torch.from_numpy(self.memory[start : start + (buffer.size or 1)]).untyped_storage()
