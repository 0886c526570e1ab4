"""Gives an update's steps their memory, and finds which of them may run at the same time."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from marl_offline.training.engines.tape import Buffer, Call, Hazards, View

if TYPE_CHECKING:
    from marl_offline.training.engines.compiler.llvm import Code

LINE = 64  # bytes
STAGGER = 3 * LINE  # keeps equal blocks from meeting in one set of a cache
SPARE_BYTES = 64 << 20  # what may be spent so that threads need not wait for each other's memory
GENERATOR = Buffer(0, None)  # whatever draws random numbers writes to this
FAULT = Buffer(0, None)  # compiled code sets the first bytes of the memory when an index is bad


class Address(NamedTuple):
    buffer: Buffer
    offset: int  # in bytes

    @classmethod
    def of(cls, view: View) -> Address:
        return cls(view.buffer, view.offset * view.dtype.itemsize)


class Task(NamedTuple):
    code: Code
    table: list[int | Address]


@dataclass
class Step:
    """Its tasks may run together. A call is left to PyTorch."""

    reads: set[Buffer]
    writes: set[Buffer]
    tasks: list[Task] | list[Call]

    @classmethod
    def of(cls, call: Call) -> Step:
        return cls(set(call.reads), {*call.writes, *[GENERATOR] * call.is_random}, [call])


class Schedule:
    """Temporaries lie in one memory. Each takes the block freed last, which may still be cached."""

    def __init__(self, steps: list[Step], threads: int) -> None:
        self.steps, self.size = steps, LINE
        self.offsets: dict[Buffer, int] = {FAULT: 0, GENERATOR: 0}
        self.waits_for: list[list[int]] = []
        hazards, spare = Hazards[int](), SPARE_BYTES if threads > 1 else 0
        users: defaultdict[Buffer, list[int]] = defaultdict(list)
        for index, step in enumerate(steps):
            for buffer in step.reads | step.writes:
                if buffer.storage is None and buffer is not GENERATOR:
                    users[buffer].append(index)
        free: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._ancestors: list[int] = []  # for each step, a bit for all that must come before it
        for index, step in enumerate(steps):
            earlier = hazards.add(index, step.reads, step.writes)
            own = [buffer for buffer in step.reads | step.writes if buffer in users]
            for buffer in (buffer for buffer in own if users[buffer][0] == index):
                blocks, before = free[buffer.size], self._reduced(earlier)[1]
                done = (b for b in blocks[::-1] if all(before >> i & 1 for i in users[b]))
                block = next(done, None) if spare > 0 else None
                if blocks and (block or spare < buffer.size):
                    blocks.remove(block := block or blocks[-1])
                    self.offsets[buffer] = self.offsets[block]
                    earlier.update(users[block])
                else:
                    spare -= buffer.size if blocks else 0
                    self.offsets[buffer] = self.size
                    self.size += buffer.size + -buffer.size % LINE + STAGGER
            direct, before = self._reduced(earlier)
            self.waits_for.append(direct)
            self._ancestors.append(before)
            for buffer in (buffer for buffer in own if users[buffer][-1] == index):
                free[buffer.size].append(buffer)

    def _reduced(self, earlier: set[int]) -> tuple[list[int], int]:
        """The steps that no other of these waits for, and all their ancestors."""
        direct, before = [], 0
        for index in sorted(earlier, reverse=True):
            if not before >> index & 1:
                direct.append(index)
                before |= self._ancestors[index] | 1 << index
        return direct, before
