"""Runs a compiled update on one or more threads.

Each thread takes whichever task is ready, so none waits for a thread that has nothing in hand. The
tasks and their order within a buffer are fixed, so the threads cannot change a result.
"""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import accumulate, chain

import numpy as np
import torch

from marl_offline.training.engines import Products
from marl_offline.training.engines.arithmetic import flushes_denormals
from marl_offline.training.engines.compiler.executable import Executable
from marl_offline.training.engines.compiler.llvm import Code, Function, name_of
from marl_offline.training.engines.compiler.pace import Pace
from marl_offline.training.engines.compiler.passes import compiled_steps
from marl_offline.training.engines.compiler.schedule import Schedule
from marl_offline.training.engines.tape import Call

GATE = 0  # the caller's own task, which comes both before and after all the others
NOTHING = -1
PATIENCE = 400_000  # looks at tasks that are not ready, which is a few tenths of a millisecond
NAP = 5e-5  # seconds


class Program:
    def __init__(self, calls: list[Call], products: Products, threads: int) -> None:
        steps = compiled_steps(calls, products, threads, loops=True)
        self.executable = Executable(steps, threads, _dispatcher())
        self.dispatch = self.executable.library.callable(_dispatcher())
        followers = _followers(self.executable.schedule)
        self.waits = np.bincount(list(chain(*followers)), minlength=len(followers)).astype(np.int64)
        self.waiting = self.waits.copy()
        functions, tables = np.zeros((2, len(followers)), np.int64)
        for index, (function, table) in self.executable.native.items():
            functions[1 + index], tables[1 + index] = function, table.ctypes.data
        bounds = _array([0, *accumulate(map(len, followers))])
        self.graph = (
            self.waiting,
            self.waits,
            functions,
            tables,
            bounds,
            _array([*chain(*followers)]),
        )
        self.own = self._place(first=GATE)
        self.pace, self.pool = Pace(threads - 1), ThreadPoolExecutor(threads)
        self.helpers: list[Future[None]] = []
        self.running = False
        self.failure: BaseException | None = None

    def __call__(self) -> None:
        started = time.perf_counter()
        try:  # a helper that Ctrl-C left running would keep Python from exiting
            self.running = True
            self.helpers = [helper for helper in self.helpers if not helper.done()]
            for _ in range(self.pace.helpers - len(self.helpers)):
                self.helpers.append(self.pool.submit(self._help, flushes_denormals()))
            self._work(self.own, GATE)
            if self.failure:
                raise self.failure
        except BaseException as error:
            self.failure = error
            wait(self.helpers)
            self.waiting[:], self.failure = self.waits, None
            raise
        finally:
            self.running = False
        self.pace.note(time.perf_counter() - started)
        self.executable.raise_fault()

    def _help(self, flush: bool) -> None:
        torch.set_flush_denormal(flush)
        torch.init_num_threads()  # or a new thread's matrix products take every core
        try:
            self._work(self._place(first=GATE + 1), NOTHING)
        except BaseException as error:
            self.failure = error

    def _place(self, first: int) -> np.ndarray:
        """A thread's table for the dispatcher."""
        return _array([NOTHING, first, len(self.waits), *(part.ctypes.data for part in self.graph)])

    @torch.inference_mode()
    def _work(self, place: np.ndarray, finished: int) -> None:
        address, is_helper = place.ctypes.data, place is not self.own
        while not self.failure:
            place[0] = finished
            self.dispatch(address)
            finished = int(place[0])
            if finished == GATE:
                return
            if finished != NOTHING:
                self.executable.kernels[finished - 1]()
            elif is_helper and not (self.running and self.pace.helpers):
                return
            else:
                time.sleep(NAP)  # frees the core for the thread that is awaited


def _array(values: list[int]) -> np.ndarray:
    return np.array(values, np.int64)


def _followers(schedule: Schedule) -> list[list[int]]:
    """For each task, those that wait for it."""
    firsts = list(accumulate((len(step.tasks) for step in schedule.steps), initial=GATE + 1))
    followers: list[list[int]] = [[] for _ in range(firsts[-1])]
    for step, earlier in enumerate(schedule.waits_for):
        for task in [t for e in earlier for t in range(firsts[e], firsts[e + 1])] or [GATE]:
            followers[task] += range(firsts[step], firsts[step + 1])
    return [own or [GATE] for own in followers]


@cache
def _dispatcher() -> Code:
    """Runs ready tasks, until it claims one that is Python's or runs out of patience.

    The table's first entry brings the task that Python has finished, and takes away the next.
    Claiming a task resets its count, ready for the next update.
    """
    code = Function()
    given, first, count = map(code.entry, range(3))
    waiting, waits, functions, tables, bounds, followers = (
        code.entry(i, "ptr") for i in range(3, 9)
    )

    def read(array: str, index: str, kind: str = "i64") -> str:
        return code.load(kind, code.at(array, "i64", index))

    def release(task: str) -> None:
        start, stop = read(bounds, task), read(bounds, code.binary("add", task, 1))
        with code.repeat(code.binary("sub", stop, start)) as index:
            counter = code.at(waiting, "i64", read(followers, code.binary("add", start, index)))
            code.emit("i64", f"atomicrmw sub {counter}, i64 1 acq_rel")

    def hand_back(task: str) -> None:
        code.store(task, "ptr %table")
        code.leave()

    cursor, looks = code.variable(given), code.variable("i64 0")
    with code.when(code.compare("icmp ne", given, NOTHING)):
        release(given)
    with code.repeat(2**63 - 1):
        following = code.binary("add", code.load("i64", cursor), 1)
        # Unsigned, a task before the first is also past the last.
        is_within = code.compare(
            "icmp ult", *(code.binary("sub", x, first) for x in (following, count))
        )
        code.store(task := code.select(is_within, following, first), cursor)
        counter = code.at(waiting, "i64", task)
        left = code.emit("i64", f"load atomic i64, {counter} monotonic, align 8")
        with code.when(code.compare("icmp eq", left, 0)):
            swap = f"cmpxchg {counter}, i64 0, {read(waits, task)} acq_rel monotonic"
            with code.when(code.emit("i1", f"extractvalue {code.emit('{i64, i1}', swap)}, 1")):
                function = read(functions, task, "ptr")
                with code.when(code.compare("icmp eq", function, "ptr null")):
                    hand_back(task)
                code.lines.append(f"call void {name_of(function)}({read(tables, task, 'ptr')})")
                release(task)
                code.store("i64 0", looks)
        code.store(so_far := code.binary("add", code.load("i64", looks), 1), looks)
        with code.when(code.compare("icmp sgt", so_far, PATIENCE)):
            hand_back(f"i64 {NOTHING}")
    return code.code()
