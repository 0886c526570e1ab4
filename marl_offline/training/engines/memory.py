"""The fixed memory of a scheduled update, as addresses for compiled code and tensors for PyTorch."""

import numpy as np
import torch
from torch import Tensor

from marl_offline.training.engines.schedule import LINE, Address, Schedule
from marl_offline.training.engines.tape import Buffer, View


class Memory:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule  # it keeps the lasting buffers alive
        block = np.zeros(schedule.size + LINE, np.uint8)  # NumPy asks for large pages
        self.block = block[-block.ctypes.data % LINE :]

    def address(self, place: Address) -> int:
        return self._storage(place.buffer).data_ptr() + place.offset

    def tensor(self, view: View) -> Tensor:
        empty = torch.empty(0, dtype=view.dtype, device="cpu")
        return empty.set_(self._storage(view.buffer), view.offset, view.shape, view.strides)

    def _storage(self, buffer: Buffer) -> torch.UntypedStorage:
        if buffer.storage is not None:
            return buffer.storage
        start = self.schedule.offsets[buffer]
        return torch.from_numpy(self.block[start : start + (buffer.size or 1)]).untyped_storage()

    def raise_fault(self) -> None:
        if self.block[0]:
            self.block[0] = 0
            raise IndexError("An index was out of range. Use engine=eager to see which.")
