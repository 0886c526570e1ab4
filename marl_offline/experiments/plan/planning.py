"""Validates every cell, and compares it with what the sweep's folder already holds."""

import hashlib
import shutil
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import torch

from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.dataset import Dataset
from marl_offline.data.figures import metrics_in
from marl_offline.data.io.loading import LoadOptions
from marl_offline.data.transforms.hashes import episode_hashes
from marl_offline.data.transforms.team_sizes import entities_of
from marl_offline.errors import InputError
from marl_offline.experiments.folder import (
    BUILT_IN,
    CODE,
    CONTENT,
    MEANING,
    CellFolder,
    Plan,
    PlannedCell,
    PlannedDataset,
    SweepFolder,
)
from marl_offline.experiments.names import canonical
from marl_offline.experiments.plan.cells import Cell, expand
from marl_offline.experiments.plan.code import (
    Classes,
    built_in_code,
    classes_of,
    own_code,
    worker_modules,
)
from marl_offline.experiments.plan.datasets import SweepDataset
from marl_offline.experiments.plan.identity import (
    continued_identity,
    first_release_entries,
    is_false_start,
)
from marl_offline.experiments.plan.spec import SweepSpec, about
from marl_offline.experiments.run.worker import Job
from marl_offline.own_modules import module_names
from marl_offline.settings import Settings
from marl_offline.training.config import Config, RunConfig
from marl_offline.training.fitting import reads_rewards, refuse_other_actions, windows_for
from marl_offline.training.runs.folder import AS_VERSION_1
from marl_offline.training.runs.preparation import SETTINGS, prepared, require_environment
from marl_offline.training.wiring import Wiring

# These say where and how verbosely a cell runs, and do not decide its result.
INCIDENTAL = {"device", "threads", "checkpoint_every", "log_every", "env_workers"}
INCIDENTAL |= {"keep_every", "loggers"}
INCIDENTAL |= {"mapping"}  # the data's hashes cover what it says


@dataclass(frozen=True)
class _Task:
    """A dataset as some cells load it, fitted to their environment."""

    episode: Dataset  # one shows the spaces, and all datasets together may not fit in memory
    mean_return: float | None
    identity: dict[str, Any]
    episodes: str | None = None
    first_release: dict[Path, dict[str, Any]] = field(default_factory=dict)  # by cell folder
    metrics: dict[str, float] = field(default_factory=dict)


class Planner:
    def __init__(self, spec: SweepSpec, folder: SweepFolder) -> None:
        self.title, self.estimate, self.folder = spec.title, spec.estimate, folder
        self.cells, self.datasets = expand(spec)
        self.sources = {
            name: SweepDataset(one, folder.datasets) for name, one in self.datasets.items()
        }
        self.configs = [config_of(cell) for cell in self.cells]
        self.code: dict[Classes, dict[str, Any]] = {}
        self.modules: dict[Classes, list[str]] = {}
        self.warned: set[str] = set()

    def with_cells(self, cells: list[Cell]) -> Planner:
        """A planner of other cells on the same data, such as the trials of a search."""
        other = copy(self)
        other.cells, other.configs = cells, [config_of(cell) for cell in cells]
        return other

    def plan(self) -> Plan:
        """Data that has yet to be collected is stood in for by a sample."""
        tasks: dict[str, _Task] = {}
        returns: dict[str, float | None] = {}
        metrics: dict[str, dict[str, float]] = {}
        origins: dict[str, dict[str, Any]] = {}
        planned, built = [], set()
        keys = list(map(_task_key, self.cells, self.configs, strict=True))
        users = defaultdict(list)
        for cell, config, key in zip(self.cells, self.configs, keys, strict=True):
            users[key].append((self.folder.cell(cell.name), config))
        for cell, config, key in zip(self.cells, self.configs, keys, strict=True):
            source = self.sources[cell.dataset]
            if key not in tasks:
                with self._loading(cell.dataset):
                    tasks[key] = _task(source, config.run, cell.settings["env"], users[key])
                returns.setdefault(cell.dataset, tasks[key].mean_return)
                origins.setdefault(cell.dataset, _credit(tasks[key].episode.origin))
                metrics.setdefault(cell.dataset, tasks[key].metrics)
            with about(f"Cell '{cell.title}'"):
                method = (key, config.algorithm, config.learning.model_dump_json())
                if method not in built:
                    _build_networks(config, tasks[key].episode)
                    built.add(method)
                identity = self._identity(cell, config, tasks[key])
            label = cell.model_dump(exclude={"settings", "space"})
            label["execution"] = config.algorithm.execution
            planned.append(PlannedCell(**label, identity=identity, episodes=tasks[key].episodes))
        datasets = {
            name: PlannedDataset(
                mean_return=returns[name],
                metrics=metrics[name],
                reference=source.spec.reference,
                group=source.spec.group,
                origin=origins[name] | {"path": source.spec.path},
            )
            for name, source in self.sources.items()
            if name in returns
        }
        return Plan(title=self.title, datasets=datasets, cells=planned)

    def collect(self) -> bool:
        """Make the missing datasets, and say whether there were any."""
        collected = False
        for name, source in self.sources.items():
            if source.missing:
                with about(f"Dataset '{name}'"):
                    source.collect()
                collected = True
        return collected

    def clear_false_starts(self, plan: Plan) -> None:
        for cell in plan.cells:
            if is_false_start(cell.identity, folder := self.folder.cell(cell.name)):
                shutil.rmtree(folder.run)

    def jobs(self, plan: Plan) -> list[Job]:
        """The cells that have no result yet."""
        sweep = uuid4().hex
        return [
            Job(
                cell.title,
                self.folder.cell(cell.name),
                self._settings(cell, config),
                planned.identity,
                sweep,
            )
            for cell, config, planned in zip(self.cells, self.configs, plan.cells, strict=True)
            if self.folder.cell(cell.name).current(planned.identity).status != "done"
        ]

    @contextmanager
    def _loading(self, dataset: str) -> Iterator[None]:
        """Name the dataset in errors and warnings, and give each warning only once."""
        subject = f"Dataset '{dataset}'"
        with about(subject), warnings.catch_warnings(record=True, action="always") as caught:
            yield
        for warning in caught:
            if (text := f"{subject}: {warning.message}") not in self.warned:
                self.warned.add(text)
                warnings.warn(text, warning.category, stacklevel=2)

    def _settings(self, cell: Cell, config: Config) -> dict[str, Any]:
        place = {"data": self.sources[cell.dataset].location, "threads": config.run.threads or 1}
        modules = module_names(cell.settings.get("modules")) + self.modules[classes_of(config)]
        return cell.settings | place | ({"modules": modules} if modules else {})

    def _identity(self, cell: Cell, config: Config, task: _Task) -> dict[str, Any]:
        if (classes := classes_of(config)) not in self.code:
            self.modules[classes], own = worker_modules(classes), own_code(*classes)
            self.code[classes] = {CODE: own, BUILT_IN: built_in_code(config.algorithm)}
        now = {key: value for key, value in config.values().items() if key not in INCIDENTAL}
        inputs = {"env": cell.settings["env"]} | task.identity
        folder = self.folder.cell(cell.name)
        chosen = _chosen(config.run) | _chosen(config.learning) | inputs
        chosen.pop(MEANING, None)  # the first release did not record it
        if cell.settings["env"] is None and self.estimate:
            other_side = _other_side(config.run)
            now["estimate"] = self.estimate.model_dump(mode="json") | other_side
            chosen["estimate"] = _chosen(self.estimate) | other_side
        now |= inputs | self.code[classes]
        if kept := task.first_release.get(folder.path):  # it recorded none of these
            chosen = {key: value for key, value in chosen.items() if key not in AS_VERSION_1}
        return continued_identity(now | (kept or {}), chosen, folder)


def _credit(origin: dict[str, Any]) -> dict[str, Any]:
    """What says where data came from, without its lists of names."""
    parts = {"merged": list(map(_credit, origin["merged"]))} if "merged" in origin else {}
    return {key: value for key, value in origin.items() if isinstance(value, str)} | parts


def _chosen(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude_defaults=True)


def config_of(cell: Cell) -> Config:
    with about(f"Cell '{cell.title}'"):
        env = cell.settings["env"]
        config = Config.parse({k: v for k, v in cell.settings.items() if k != "env"})
        if not isinstance(env, str | None):
            raise InputError("'env' should be the name of an environment.")
        require_environment(config.run, env)
        if ":" in config.run.device:
            raise InputError("A sweep assigns GPUs itself. Choose them with CUDA_VISIBLE_DEVICES.")
    return config


def _build_networks(config: Config, episode: Dataset) -> None:
    """Meet the errors that an algorithm raises only then. A lack of memory fails its cell alone."""
    algorithm, own = config.algorithm, config.learning
    refuse_other_actions(algorithm, episode)
    if reads_rewards(algorithm):
        episode.require_rewards(algorithm.name)
    layout = own.team_spec(episode, entities_of(episode))
    sampler = Sampler(
        episode, Scaling(episode.team, episode.state_width, False), windows_for(episode, own)
    )
    with torch.random.fork_rng([]), suppress(RuntimeError):
        built = algorithm(own, layout, sampler)
        Wiring(built, built.phases())


def _other_side(run: RunConfig) -> dict[str, Any]:
    """How to load the episodes that a cell held out, or else all of them."""
    options = run.model_dump(mode="json", include={"time_limit"})
    if run.subset.holdout:
        part = "holdout" if run.subset.part == "train" else "train"
        options["subset"] = _chosen(run.subset.splitting) | {"seed": run.subset.seed, "part": part}
    return options


def _task_key(cell: Cell, config: Config) -> str:
    values = config.values()
    return canonical([cell.dataset, cell.settings["env"], [values[name] for name in SETTINGS]])


def _task(
    source: SweepDataset, run: RunConfig, env: str | None, cells: list[tuple[CellFolder, Config]]
) -> _Task:
    identity = {f"the dataset's {key}": value for key, value in source.recipe.items()}
    any_size = all(config.learning.any_size for _, config in cells)
    if source.missing:  # a sample shows the spaces, but is too small to select episodes from
        defaults = LoadOptions().model_dump()
        with prepared(source.sample(), run.model_copy(update=defaults), env, False, any_size) as (
            data,
            _,
        ):
            return _Task(data.take(np.arange(1)), None, identity)
    with prepared(source.location, run, env, any_size=any_size) as (data, _):
        identity |= {CONTENT: data.fingerprint, MEANING: data.identity}
        first_release = {
            own.path: first_release_entries(config, data, own) for own, config in cells
        }
        episodes = hashlib.sha256(np.sort(episode_hashes(data)).tobytes()).hexdigest()
        one, metrics = data.take(np.arange(1)), metrics_in(data.figure_summary())
        return _Task(one, data.mean_return, identity, episodes, first_release, metrics)
