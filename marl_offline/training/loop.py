"""Steps a learner through its phases, on an engine."""

from bisect import bisect_right
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from marl_offline.training.engines import EngineName, Step, accelerate
from marl_offline.training.learner import Learner, Work

MAX_METRICS = 64


def phase_ends(shares: list[float], steps: int, finished: list[int]) -> list[int]:
    """The step at which each phase ends. Phases that are `finished` keep theirs."""
    start, rest = (finished[-1] if finished else 0), shares[len(finished) :]
    ends = (
        start + round((steps - start) * reached / sum(rest)) for reached in accumulate(rest[:-1])
    )
    return [*finished, *(min(end, steps - 1) for end in ends), steps]


class Loop:
    def __init__(self, learner: Learner, engine: EngineName) -> None:
        self.learner, self.engine = learner, engine
        self.shares = [phase.share for phase in learner.phases]
        self.ends = phase_ends(self.shares, learner.config.steps, [])
        self.prepared = 0  # phases whose preparation has run
        self.steps: dict[Work, Step] = {}
        # Sums and counts stay on the device between log points.
        self.totals = torch.zeros(MAX_METRICS, 2, device=learner.device)
        self.metrics: list[str] = []

    def resume(self, step: int, ends: list[int], prepared: int) -> None:
        """Go on from a checkpoint. If `steps` grew, the unfinished phases share the rest."""
        self.learner.step, self.prepared, self.ends = step, prepared, ends
        if self.learner.config.steps != ends[-1]:
            self.ends = phase_ends(
                self.shares, self.learner.config.steps, ends[: max(prepared - 1, 0)]
            )

    def run_until(self, stop: int) -> None:
        learner = self.learner
        while learner.step < stop:
            phase = bisect_right(self.ends, learner.step)
            while self.prepared <= phase:
                if prepare := learner.phases[self.prepared].prepare:
                    with torch.no_grad():
                        prepare()
                self.prepared += 1
            work = learner.advance(phase)
            if work not in self.steps:
                totals = self.totals.clone()
                self.steps[work] = accelerate(partial(self._step, work), self.engine, learner)
                self.totals.copy_(totals)
            self.steps[work]()

    def _step(self, work: Work) -> None:
        for name, value in self.learner.apply(work, self.learner.sampler.draw()).items():
            if name not in self.metrics:
                self.metrics.append(name)
            total: Tensor = self.totals[self.metrics.index(name)]
            total[0].add_(value)
            total[1].add_(1)

    def means(self) -> dict[str, float]:
        """Each metric's mean since `totals` was last cleared."""
        pairs = zip(self.metrics, self.totals.tolist(), strict=False)
        return {name: total / count for name, (total, count) in pairs if count}
