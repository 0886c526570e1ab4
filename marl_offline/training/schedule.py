"""How a run's steps are shared between phases, and how learning rates fall over them."""

import math
from itertools import accumulate


def phase_ends(shares: list[float], steps: int, finished: list[int]) -> list[int]:
    """The step at which each phase ends. Phases that are `finished` keep theirs."""
    start, rest = (finished[-1] if finished else 0), shares[len(finished) :]
    ends = (
        start + round((steps - start) * reached / sum(rest)) for reached in accumulate(rest[:-1])
    )
    return [*finished, *(min(end, steps - 1) for end in ends), steps]


def cosine(step: int, start: int, stop: int) -> float:
    """Falls from 1 at `start` to 0 at `stop`."""
    progress = min(max(step - start, 0) / max(stop - start, 1), 1)
    return 0.5 + 0.5 * math.cos(math.pi * progress)
