"""Steps a learner through its phases, on an engine."""

from functools import partial

import torch
from torch import Tensor

from marl_offline.training.engines import EngineName, Step, accelerate
from marl_offline.training.learner import Learner, Work

MAX_METRICS = 64


class Loop:
    def __init__(self, learner: Learner, engine: EngineName) -> None:
        self.learner, self.engine = learner, engine
        self.steps: dict[Work, Step] = {}
        # Sums and counts stay on the device between log points.
        self.totals = torch.zeros(MAX_METRICS, 2, device=learner.device)
        self.metrics: list[str] = []

    def resume(self, step: int, ends: list[int], prepared: int) -> None:
        """Go on from a checkpoint. If `steps` grew, the unfinished phases share the rest."""
        self.learner.step, self.learner.ends, self.learner.prepared = step, ends, prepared
        if self.learner.config.steps != ends[-1]:
            self.learner.plan(finished=ends[: max(prepared - 1, 0)])

    def run_until(self, stop: int) -> None:
        learner = self.learner
        while learner.step < stop:
            work = learner.advance(learner.enter())
            if work not in self.steps:
                totals = self.totals.clone()
                self.steps[work] = accelerate(partial(self._step, work), self.engine, learner)
                self.totals.copy_(totals)
            self.steps[work]()

    def _step(self, work: Work) -> None:
        for name, value in self.learner.apply(work, self.learner.sampler.draw()).items():
            self.record(name, value)

    def record(self, name: str, value: Tensor | float, count: int = 1) -> None:
        """Add the sum of `count` values to a metric."""
        if name not in self.metrics:
            self.metrics.append(name)
        total: Tensor = self.totals[self.metrics.index(name)]
        total[0].add_(value)
        total[1].add_(count)

    def means(self) -> dict[str, float]:
        """Each metric's mean since `totals` was last cleared."""
        pairs = zip(self.metrics, self.totals.tolist(), strict=False)
        return {name: total / count for name, (total, count) in pairs if count}
