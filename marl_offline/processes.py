"""Worker processes of our own, and how many this machine has room for.

Unlike `multiprocessing`, this neither forks PyTorch's threads nor runs the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def usable_cores() -> int:
    """On Linux, those that `taskset` or Slurm allow."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Channel:
    """Messages between a process and its child, over two pipes that no one else holds."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` reports it
            self.outgoing.write(pickle.dumps(message))
            self.outgoing.flush()

    def receive(self) -> Any:
        """Raises `EOFError` once the other end has closed or died."""
        try:
            return pickle.load(self.incoming)
        except pickle.UnpicklingError as error:
            raise EOFError from error

    def close(self) -> None:
        self.incoming.close()
        with suppress(BrokenPipeError):
            self.outgoing.close()


class Child(Channel):
    """Runs a module that calls `parent_channel`, with our import path and one thread."""

    def __init__(
        self, module: str, variables: Mapping[str, str] | None = None, own_session: bool = False
    ) -> None:
        """In its `own_session`, the child gets none of the terminal's signals, such as Ctrl-C."""
        modules = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-X", "faulthandler", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **ONE_THREAD, **modules, **(variables or {})},
            start_new_session=own_session,
        )
        assert self.process.stdin and self.process.stdout
        super().__init__(self.process.stdout, self.process.stdin)

    def cause_of_death(self) -> str:
        """Waits for the end, and describes it as the rest of a sentence about the process."""
        if (code := self.process.wait()) >= 0:
            return f"ended with exit code {code}."
        hint = " It may have run out of memory." * (-code == signal.SIGKILL)
        return f"was ended by signal {-code} ({signal.strsignal(-code)}), with code {code}.{hint}"

    def stop(self, grace_seconds: float = 0) -> None:
        """End the process. With time to spare, it first sees its channel close."""
        if grace_seconds:
            self.close()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_seconds)
        self.process.kill()
        self.process.wait()
        self.close()


def parent_channel() -> Channel:
    """The child's end, moved off standard input and output, which other code may read or print to.

    On Windows, loading NumPy or SciPy hangs while another thread reads a piped standard input.
    """
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return channel
