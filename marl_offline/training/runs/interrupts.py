"""Holds Ctrl-C, or a scheduler's SIGTERM, back until a run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOPS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def held_interrupt() -> Iterator[list[int]]:
    """Yield a list that a first signal fills, to be raised afterwards. A second acts at once."""
    received: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    found = {number: signal.getsignal(number) for number in STOPS if in_main}
    # Python cannot put back a handler that was set in C, which it shows as None.
    handlers = {n: handler for n, handler in found.items() if handler not in (None, signal.SIG_IGN)}

    def release() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, frame: object) -> None:
        received.append(number)
        release()

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield received
    finally:
        release()
    if received:
        signal.raise_signal(received[0])
