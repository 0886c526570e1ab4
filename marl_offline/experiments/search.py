"""Tunes each method on seeds of its own, so that the sweep's cells can rerun the winners."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marl_offline.errors import InputError
from marl_offline.experiments.folder import Record, Trial, Tuning
from marl_offline.experiments.names import method_name
from marl_offline.experiments.plan.cells import MAX_CELLS, Cell
from marl_offline.experiments.plan.planning import config_of
from marl_offline.experiments.plan.space import SearchSpec, Space, extremes
from marl_offline.experiments.plan.spec import DatasetSpec
from marl_offline.experiments.samplers import SAMPLERS
from marl_offline.settings import merge

Values = dict[str, Any]


def _tuned(cell: Cell, values: Values, seed: int) -> Cell:
    settings = merge(cell.settings, values, {"seed": seed})
    own: Values = {"seed": seed, "settings": settings, "tuned": values}
    return Cell(**cell.model_dump() | own)


def _refusal(cell: Cell) -> Record:
    """Values that are valid alone may not go together."""
    try:
        config_of(cell)
    except InputError as error:
        return Record(identity={}, status="failed", error=str(error))
    return Record(identity={})


@dataclass
class Study:
    """The search for one method's settings, on one dataset or on all."""

    space: Space
    search: SearchSpec
    cells: list[Cell]  # one for each dataset
    trials: list[Trial] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.sampler = SAMPLERS[self.search.sampler](self.space, self.search)

    def propose(self) -> list[Values]:
        """The first trial of all is the method as it was given."""
        given: list[Values] = [] if self.trials else [{}]
        count = min(self.sampler.at_once, self.search.trials - len(self.trials) - len(given))
        return given + [self.sampler.ask() for _ in range(count)]

    def runs(self, values: Values) -> list[Cell]:
        seeds = self.search.tuning_seeds
        cells = [_tuned(cell, values, seed) for seed in seeds for cell in self.cells]
        for cell in cells:
            cell.method = method_name(cell.method, values)
        return cells

    def add(self, trial: Trial) -> None:
        if self.trials:
            self.sampler.tell(trial.score)
        self.trials.append(trial)

    @property
    def outcome(self) -> Tuning:
        datasets = [cell.dataset for cell in self.cells]
        return Tuning(method=self.cells[0].method, datasets=datasets, trials=self.trials)


class Search:
    def __init__(self, search: SearchSpec, cells: list[Cell], datasets: dict[str, DatasetSpec]):
        self.search, self.cells, self.datasets = search, cells, datasets
        if shared := {cell.seed for cell in cells} & {*search.tuning_seeds}:
            raise InputError(
                f"The seed {min(shared)} would both tune and report. Change 'search.seeds'."
            )
        groups: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
        for cell in cells:
            if cell.space:
                groups[cell.method, "" if search.together else cell.dataset][cell.dataset] = cell
        for name in (name for group in groups.values() if len(group) > 1 for name in group):
            if not datasets[name].reference:
                raise InputError(f"search.together averages scores, and {name} has no 'reference'.")
        own = ([*group.values()] for group in groups.values())
        self.studies = [Study(cells[0].space, search, cells) for cells in own]
        if self.most_runs > MAX_CELLS:
            raise InputError(f"The search has over {MAX_CELLS:,} runs. Split it.")

    def extreme_cells(self) -> list[Cell]:
        """Cells at the edges of each space, which show whether its values are valid."""
        return [
            cell
            for study in self.studies
            for values in extremes(study.space)
            for cell in study.runs(values)[: len(study.cells)]
        ]

    @property
    def most_runs(self) -> int:
        runs = sum(len(study.cells) for study in self.studies)
        return runs * self.search.trials * len(self.search.tuning_seeds)

    def run(self, train: Callable[[list[Cell]], dict[str, Record]]) -> list[Tuning]:
        """`train` gives each cell's record by its name, and skips those that are done."""
        while asked := [(study, values) for study in self.studies for values in study.propose()]:
            cells = {cell.name: cell for study, values in asked for cell in study.runs(values)}
            records = {name: _refusal(cell) for name, cell in cells.items()}
            valid = [cell for name, cell in cells.items() if not records[name].error]
            records |= train(valid) if valid else {}
            for study, values in asked:
                runs = study.runs(values)
                own = [records[cell.name] for cell in runs]
                scores = [s for s in map(self._score, runs, own, strict=True) if s is not None]
                is_new = all(values != trial.settings for trial in study.trials)
                study.add(
                    Trial(
                        settings=values,
                        score=float(np.mean(scores)) if len(scores) == len(runs) else None,
                        updates=is_new * sum(record.result.get("steps", 0) for record in own),
                        cells=[cell.name for cell in runs],
                        error=next((record.error for record in own if record.error), ""),
                    )
                )
        return [study.outcome for study in self.studies]

    def _score(self, cell: Cell, record: Record) -> float | None:
        """The final policy's return, or without an environment the lower end of its estimate."""
        evaluation, reference = (
            record.result.get("evaluation"),
            self.datasets[cell.dataset].reference,
        )
        value = evaluation["mean_return"] if evaluation else (record.estimate or {}).get("low")
        return reference.score(value) if reference and value is not None else value

    def winning_cells(self, tunings: list[Tuning]) -> list[Cell]:
        """The sweep's cells with the best settings of these."""
        best = {
            (tuning.method, dataset): winner.settings
            for tuning in tunings
            if (winner := tuning.winner())
            for dataset in tuning.datasets
        }
        return [_tuned(c, best.get((c.method, c.dataset), {}), c.seed) for c in self.cells]
