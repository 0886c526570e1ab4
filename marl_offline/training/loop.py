"""Steps a learner through its phases, on an engine."""

import warnings
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from marl_offline.errors import EngineWarning, TrainingError
from marl_offline.threads import cpu_threads, update_threads
from marl_offline.training.engines import Engine, EngineName
from marl_offline.training.engines.acceleration import (
    FastStep,
    NotReplayable,
    products_for,
    take_first_step,
)
from marl_offline.training.engines.arithmetic import (
    clear_denormals,
    flushed_denormals,
    plain_attention,
)
from marl_offline.training.learner import Learner, Work

MAX_METRICS = 64
CLEAR_EVERY = 100  # updates


class Loop:
    def __init__(
        self, learner: Learner, engine: EngineName, or_eager: bool = False, products: str = "auto"
    ) -> None:
        """With `or_eager`, an update that cannot be replayed turns the engine to `eager`."""
        self.learner, self.engine, self.or_eager = learner, engine, or_eager
        self.products, self.threads = products, update_threads()
        self.steps: dict[Work, FastStep] = {}
        # Sums and counts stay on the device between log points.
        self.totals = torch.zeros(MAX_METRICS, 2, device=learner.device)
        self.metrics: list[str] = []

    def resume(self, step: int, ends: list[int], prepared: int) -> None:
        """Go on from a checkpoint. If `steps` grew, the unfinished phases share the rest."""
        self.learner.step, self.learner.ends, self.learner.prepared = step, ends, prepared
        if self.learner.config.steps != ends[-1]:
            self.learner.plan(finished=ends[: max(prepared - 1, 0)])

    @plain_attention()
    def run_until(self, stop: int) -> None:
        while self.learner.step < stop:
            own_threads = cpu_threads(1) if self.engine == "fused" else nullcontext()
            with own_threads, flushed_denormals():
                self._run_on_engine(stop)

    def _run_on_engine(self, stop: int) -> None:
        learner, engine, prepared = self.learner, self.engine, None
        while learner.step < stop and self.engine == engine:
            work = learner.advance(learner.enter())
            if learner.prepared != prepared:  # other code has run since the last step
                prepared = learner.prepared
                self.steps = {due: fast for due, fast in self.steps.items() if not fast.is_stale()}
            if self.engine == "eager":
                self._step(work)
            elif work in self.steps:
                self.steps[work].run()
            else:
                self._first_step(work)
            if learner.step % CLEAR_EVERY == 0:
                for optimiser in learner.optimisers.values():
                    clear_denormals(optimiser.state().values())

    def _first_step(self, work: Work) -> None:
        roots: dict[str, object] = {"algorithm": self.learner.algorithm}
        roots |= {f"update {i}": update for i, update in enumerate(work[0])}
        step = partial(self._step, work)
        engine = Engine(self.engine, products_for(self.engine, self.products), self.threads)
        try:
            self.steps[work] = take_first_step(step, engine, self.learner.device, roots)
        except NotReplayable as reason:
            problem = f"The update {reason}, so it cannot be replayed."
            if not self.or_eager:
                raise TrainingError(
                    f"{problem} Use engine=auto or engine=eager in place of {self.engine}."
                ) from None
            self.engine, self.steps = "eager", {}
            warnings.warn(f"{problem} It runs eagerly, which is slower.", EngineWarning, 2)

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
