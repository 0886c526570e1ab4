"""`sweep`: from one file to a folder of finished runs."""

import sys
import warnings
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Unpack

from marl_offline.console import progress_bar
from marl_offline.data.text import printable
from marl_offline.errors import DataWarning, InputError
from marl_offline.experiments.folder import Plan, Record, SweepFolder, Tuning
from marl_offline.experiments.plan.cells import Cell
from marl_offline.experiments.plan.planning import Planner
from marl_offline.experiments.plan.spec import SweepSpec
from marl_offline.experiments.report.ranking import ranking_rows
from marl_offline.experiments.report.results import Results
from marl_offline.experiments.report.tables import twin_notes
from marl_offline.experiments.run.cluster import run_on_dask
from marl_offline.experiments.run.local import run_locally
from marl_offline.experiments.run.worker import Job
from marl_offline.experiments.search import Search
from marl_offline.keywords import ConfigSource, SweepKeywords


def sweep(
    config: ConfigSource | None = None,
    /,
    *,
    dry_run: bool = False,
    **overrides: Unpack[SweepKeywords],
) -> dict[str, Any]:
    """Train every cell that has no result in `out`. Keywords override a YAML file or a dict.

    A cell that fails is listed in the result, and does not stop the others. With `dry_run`, cells
    are validated and listed, and nothing is written.
    """
    spec = SweepSpec.read(config, overrides)
    if spec.out is None:
        raise InputError("The setting 'out' is required: the folder of the sweep.")
    folder = SweepFolder(Path(spec.out))
    folder.refuse_other_files()
    planner = Planner(spec, folder)
    search = _checked_search(spec, planner)
    plan, ran = planner.plan(), 0
    if search:
        planner.with_cells(search.extreme_cells()).plan()
    if dry_run and search:
        with suppress(InputError):  # there is no earlier plan
            if known := folder.read_plan().tunings:
                _, plan = _winners(planner, search, known)
        return _summary(folder, plan, ran) | {"most_tuning_runs": search.most_runs}
    if dry_run:
        return _summary(folder, plan, ran)

    def train(planner: Planner, plan: Plan) -> dict[str, Record]:
        nonlocal ran
        planner.clear_false_starts(plan)
        if jobs := planner.jobs(plan):
            _run(jobs, spec)
        ran += len(jobs)
        return {cell.name: folder.cell(cell.name).current(cell.identity) for cell in plan.cells}

    def try_out(trials: list[Cell]) -> dict[str, Record]:
        own = planner.with_cells(trials)
        return train(own, own.plan())

    with folder.locked():
        if not (search and folder.plan.exists()):  # an earlier search's results stay until then
            folder.write_plan(plan)  # first, since it marks the folder as a sweep's
        if planner.collect():
            plan = planner.plan()
        if search:
            planner, plan = _winners(planner, search, search.run(try_out))
        folder.write_plan(plan)
        for note in twin_notes(Results(folder, plan)):
            warnings.warn(note, DataWarning, stacklevel=2)
        train(planner, plan)
    return _summary(folder, plan, ran)


def _checked_search(spec: SweepSpec, planner: Planner) -> Search | None:
    """None if there is no search, or if filters leave no method with a space."""
    if not spec.search:
        return None
    search = Search(spec.search, planner.cells, planner.datasets)
    if not search.studies:
        if spec.only or spec.exclude:
            return None
        raise InputError("'search' has nothing to tune. Give it, or a variant, a 'space'.")
    if not spec.estimate and not all(cell.settings["env"] for cell in search.cells if cell.space):
        raise InputError("A search needs scores, from an environment or from 'estimate'.")
    return search


def _winners(planner: Planner, search: Search, tunings: list[Tuning]) -> tuple[Planner, Plan]:
    planner = planner.with_cells(search.winning_cells(tunings))
    return planner, planner.plan().model_copy(update={"tunings": tunings})


def _run(jobs: list[Job], spec: SweepSpec) -> None:
    outcomes = (
        run_on_dask(jobs, spec.scheduler) if spec.scheduler else run_locally(jobs, spec.workers)
    )
    failed = 0
    with closing(outcomes), progress_bar("sweep", len(jobs)) as show:
        for count, (job, record) in enumerate(outcomes, 1):
            failed += record.status == "failed"
            evaluation = record.result.get("evaluation")
            outcome = f"return {evaluation['mean_return']:.4g}" if evaluation else record.status
            outcome = f"estimate {record.estimate['value']:.4g}" if record.estimate else outcome
            print(printable(f"[{count}/{len(jobs)}] {job.title}: {outcome}"), file=sys.stderr)
            show(count, f"{failed} failed" if failed else "")


def _summary(folder: SweepFolder, plan: Plan, ran: int) -> dict[str, Any]:
    cells = []
    for cell in plan.cells:
        own = folder.cell(cell.name)
        record = own.current(cell.identity)
        labels = cell.model_dump(
            include={"method", "dataset", "seed", *["tuned"] * bool(plan.tunings)}
        )
        state = {"status": record.status, "error": record.error or None}
        cells.append(labels | state | {"run": str(own.run), "log": str(own.log)})
    counts = {
        status: sum(cell["status"] == status for cell in cells)
        for status in ("done", "failed", "unfinished")
    }
    ranking = ranking_rows(Results(folder, plan))
    return {"out": str(folder.path), "ran": ran, **counts, "cells": cells, "ranking": ranking}
