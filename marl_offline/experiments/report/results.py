"""The outcomes of a sweep's latest plan, by method and dataset."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marl_offline.data.spaces import Array
from marl_offline.experiments.folder import (
    CONTENT,
    CellFolder,
    Plan,
    PlannedCell,
    Record,
    SweepFolder,
)

LOG_TAIL_BYTES = 4000


@dataclass(frozen=True)
class Outcome:
    cell: PlannedCell
    record: Record
    folder: CellFolder

    @property
    def evaluation(self) -> dict[str, float]:
        return self.record.result.get("evaluation") or {}

    @property
    def estimate(self) -> dict[str, Any]:
        """From the logs, for a cell that has no environment and is still asked for one."""
        return self.record.estimate or {} if "estimate" in self.cell.identity else {}

    def log_tail(self) -> str:
        if not self.folder.log.is_file():
            return ""
        with self.folder.log.open("rb") as log:
            log.seek(max(0, self.folder.log.stat().st_size - LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")


class Results:
    def __init__(self, folder: SweepFolder, plan: Plan | None = None) -> None:
        plan = plan or folder.read_plan()
        self.title, self.datasets = plan.title, plan.datasets
        self.outcomes: list[Outcome] = []
        self.groups: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
        for cell in plan.cells:
            own = folder.cell(cell.name)
            self.outcomes.append(Outcome(cell, own.current(cell.identity), own))
            self.groups[cell.method, cell.dataset].append(self.outcomes[-1])
        self.methods = {cell.method: cell for cell in plan.cells}  # with one of its cells

    def group(self, method: str, dataset: str) -> list[Outcome]:
        return self.groups.get((method, dataset), [])

    def returns(self, method: str, dataset: str) -> Array:
        """The final policy's mean return, for each seed that has one."""
        group = self.group(method, dataset)
        return np.array([one.evaluation["mean_return"] for one in group if one.evaluation])

    def normalised(self, dataset: str, returns: Array | float) -> Array:
        """Scores where the dataset has reference returns, and else the returns as they are."""
        reference, values = self.datasets[dataset].reference, np.asarray(returns)
        if reference is None:
            return values
        return 100 * (values - reference.random) / (reference.expert - reference.random)

    def scores(self, method: str, dataset: str) -> Array:
        return self.normalised(dataset, self.returns(method, dataset))

    def unit(self, dataset: str) -> str:
        return "normalised score" if self.datasets[dataset].reference else "return"

    @cached_property
    def common_seeds(self) -> int | None:
        """The number of seeds, if every cell has a return and every group has as many."""
        sizes = set(map(len, self.groups.values()))
        return sizes.pop() if len(sizes) == 1 and all(o.evaluation for o in self.outcomes) else None

    @property
    def referenced(self) -> list[str]:
        return [name for name, dataset in self.datasets.items() if dataset.reference]

    @property
    def scaled(self) -> list[str]:
        """The datasets that share a scale, so that their scores can be aggregated."""
        return self.referenced if len(self.datasets) > 1 else list(self.datasets)

    @cached_property
    def twins(self) -> dict[str, str]:
        """For each dataset that repeats another's episodes and environment, that other one."""
        tasks: dict[str, str] = {}
        for cell in (outcome.cell for outcome in self.outcomes if CONTENT in outcome.cell.identity):
            tasks.setdefault(cell.dataset, cell.task)
        names = [
            name for name in dict.fromkeys([*self.referenced, *self.datasets]) if name in tasks
        ]
        firsts = {tasks[name]: name for name in reversed(names)}
        return {name: firsts[tasks[name]] for name in names if firsts[tasks[name]] != name}

    @property
    def pooled(self) -> list[str]:
        """The datasets that aggregates count."""
        return [name for name in self.scaled if name not in self.twins]

    def comparable(self) -> dict[str, list[Array]]:
        """The pooled scores of the methods that have a result on every dataset of the scale."""
        return {
            method: self._aligned(method)
            for method in self.methods
            if self.scaled and all(len(self.returns(method, name)) for name in self.scaled)
        }

    def _aligned(self, method: str) -> list[Array]:
        """Each pooled dataset's scores, with the seeds that most datasets have first."""
        seeds = [[o.cell.seed for o in self.group(method, d) if o.evaluation] for d in self.pooled]
        counts = Counter(seed for own in seeds for seed in own)
        return [
            self.scores(method, dataset)[np.lexsort([own, [-counts[seed] for seed in own]])]
            for dataset, own in zip(self.pooled, seeds, strict=True)
        ]
