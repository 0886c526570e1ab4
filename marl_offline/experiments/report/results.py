"""The outcomes of a sweep's latest plan, by method and dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterable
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
from marl_offline.experiments.report.metrics import SHARES, Better, Metric, choose_metric

LOG_TAIL_BYTES = 4000


@dataclass(frozen=True)
class Outcome:
    cell: PlannedCell
    record: Record
    folder: CellFolder
    metric: Metric

    @property
    def evaluation(self) -> dict[str, float]:
        """The final one, if it holds the report's metric."""
        return {} if self.value is None else self.record.result["evaluation"]

    @property
    def value(self) -> float | None:
        return self.metric.of_evaluation(self.record.result.get("evaluation") or {})

    @property
    def curve(self) -> dict[int, float]:
        return self.metric.curve(self.record)

    @property
    def estimate(self) -> dict[str, Any]:
        """From the logs, for a cell that has no environment and is still asked for one."""
        wanted = "estimate" in self.cell.identity and self.metric.is_return
        return self.record.estimate or {} if wanted else {}

    def log_tail(self) -> str:
        if not self.folder.log.is_file():
            return ""
        with self.folder.log.open("rb") as log:
            log.seek(max(0, self.folder.log.stat().st_size - LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")


class Results:
    """Under another metric, its values stand wherever returns are spoken of."""

    def __init__(
        self,
        folder: SweepFolder,
        plan: Plan | None = None,
        metric: str = "return",
        better: Better | None = None,
    ) -> None:
        plan = plan or folder.read_plan()
        records = {cell.name: folder.cell(cell.name).current(cell.identity) for cell in plan.cells}
        scored = [
            (c.dataset, e) for c in plan.cells if (e := records[c.name].result.get("evaluation"))
        ]
        self.metric = choose_metric(metric, better, (evaluation for _, evaluation in scored))
        having = {name for name, own in scored if self.metric.of_evaluation(own) is not None}
        lacking = {name for name, _ in scored} - having
        self.without_metric = [name for name in plan.datasets if name in lacking]
        self.title = plan.title
        self.datasets = {
            k: self.metric.view(v) for k, v in plan.datasets.items() if k not in lacking
        }
        cells = [cell for cell in plan.cells if cell.dataset in self.datasets]
        self.outcomes: list[Outcome] = []
        self.groups: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
        for cell in cells:
            own = folder.cell(cell.name)
            self.outcomes.append(Outcome(cell, records[cell.name], own, self.metric))
            self.groups[cell.method, cell.dataset].append(self.outcomes[-1])
        self.methods = {cell.method: cell for cell in cells}  # with one of its cells
        self.tunings = plan.tunings if self.metric.is_return else []
        self.joint = [name for name, cell in self.methods.items() if cell.execution == "joint"]

    def label(self, name: str, methods: Iterable[str] | None = None) -> str:
        """A method, or a name that stands for several, as tables and figures show it."""
        return f"{name} (joint)" if {*(methods or [name])} <= {*self.joint} else name

    def group(self, method: str, dataset: str) -> list[Outcome]:
        return self.groups.get((method, dataset), [])

    def returns(self, method: str, dataset: str) -> Array:
        """The final policy's mean return, for each seed that has one."""
        group = self.group(method, dataset)
        return np.array([one.value for one in group if one.evaluation])

    def normalised(self, dataset: str, returns: Array | float) -> Array:
        """Scores where the dataset has reference returns, and else the returns as they are."""
        reference, values = self.datasets[dataset].reference, np.asarray(returns)
        return reference.score(values) if reference else values

    def scores(self, method: str, dataset: str) -> Array:
        return self.normalised(dataset, self.returns(method, dataset))

    def unit(self, dataset: str) -> str:
        return "normalised score" if self.datasets[dataset].reference else self.metric.label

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
        alike = len(self.datasets) == 1 or self.metric.key in SHARES
        return list(self.datasets) if alike else self.referenced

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

    @cached_property
    def pools(self) -> list[tuple[str, list[str]]]:
        """What weighs alike in aggregates: each group with its datasets, and each other dataset."""
        members = defaultdict(list)
        for name in self.pooled:
            group = self.datasets[name].group
            members[group or name, bool(group)].append(name)
        return [(name, datasets) for (name, _), datasets in members.items()]

    def by_seed(self, method: str, datasets: list[str]) -> dict[int, float]:
        """The mean score over some datasets, for each seed that has a result on all of them."""
        scores = defaultdict(list)
        for name in datasets:
            seeds = [one.cell.seed for one in self.group(method, name) if one.evaluation]
            for seed, score in zip(seeds, self.scores(method, name), strict=True):
                scores[seed].append(score)
        return {s: float(np.mean(own)) for s, own in scores.items() if len(own) == len(datasets)}

    def comparable(self) -> dict[str, list[Array]]:
        """The pooled scores of the methods that have a result on every dataset of the scale."""
        comparable = {}
        for method in self.methods if self.scaled else ():
            pools = [self.by_seed(method, datasets) for _, datasets in self.pools]
            if all(pools) and all(len(self.returns(method, name)) for name in self.scaled):
                comparable[method] = _aligned(pools)
        return comparable


def _aligned(pools: list[dict[int, float]]) -> list[Array]:
    """Each pool's scores, with the seeds that most pools have first."""
    counts = Counter(seed for own in pools for seed in own)
    order = sorted(counts, key=lambda seed: (-counts[seed], seed))
    return [np.array([own[seed] for seed in order if seed in own]) for own in pools]
