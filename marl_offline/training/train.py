"""`train`: from settings and data to a run folder and a policy."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from marl_offline.data.dataset import Dataset
from marl_offline.errors import InputError, TrainingError
from marl_offline.files import PathLike
from marl_offline.policy import Policy
from marl_offline.rollout.environments import Environment
from marl_offline.settings import merge, read_yaml
from marl_offline.threads import cpu_threads
from marl_offline.training.config import Config
from marl_offline.training.engines import default_engine
from marl_offline.training.fitting import refuse_other_actions
from marl_offline.training.folder import RunFolder
from marl_offline.training.learner import Learner
from marl_offline.training.preparation import prepared, require_environment
from marl_offline.training.trainer import Trainer

MAX_DEFAULT_THREADS = 4  # small networks gain nothing from more


@dataclass(frozen=True)
class Run:
    policy: Policy
    result: dict[str, Any]  # what `train --json` prints
    history: list[dict[str, float]]  # one row for each log point
    path: Path | None


def train(config: PathLike | None = None, **overrides: Any) -> Run:
    """Train a team on logged episodes. Settings come from a YAML file, then from keywords.

    `data` is a path or a `Dataset`. With `out`, the run is kept in that folder, and repeating the
    call continues it. With `env`, the final policy is evaluated.
    """
    values = merge(read_yaml(config) if config else {}, overrides)
    source, env, out = (values.pop(key, None) for key in ("data", "env", "out"))
    parsed = Config.parse(values)
    if source is None:
        raise InputError("The setting 'data' is required: the path of a dataset.")
    require_environment(parsed.run, env)
    settings = {"data": _recorded(source), "env": env if isinstance(env, str) else None}
    settings |= parsed.values()
    if isinstance(parsed.run.mapping, Path):
        settings["mapping"] = _recorded(parsed.run.mapping)
    _resolve_machine(settings)  # refuses a missing GPU before any loading
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"'out' should be the path of a folder, not {out!r}. In YAML, quote it.")
    folder = None if out is None else RunFolder(Path(os.path.expanduser(out)))  # noqa: PTH111

    with ExitStack() as stack:
        data, environment = stack.enter_context(prepared(source, parsed.run, env))
        refuse_other_actions(parsed.algorithm, data)
        if folder:
            stack.enter_context(folder.locked())
        trainer = _run(parsed, settings, data, environment, folder)
    return Run(trainer.policy(), trainer.result(), trainer.history, folder.path if folder else None)


def _recorded(source: Any) -> Any:
    """`data` as the run's config shows it. Data that was passed in memory has no path."""
    if isinstance(source, list | tuple):
        return [_recorded(part) for part in source]
    if not isinstance(source, str | os.PathLike):
        return None
    return str(Path(source).absolute() if Path(source).exists() else source)


def _run(
    config: Config,
    settings: dict[str, Any],
    data: Dataset,
    environment: Environment | None,
    folder: RunFolder | None,
) -> Trainer:
    checkpoint = folder.read_checkpoint() if folder else None
    if folder and checkpoint:
        settings = folder.continued_settings(settings, data.fingerprint, checkpoint[0])
    settings = settings | _resolve_machine(settings)
    with _isolated(settings), _memory_explained():
        learner = Learner(config.algorithm, config.learning, data, settings["device"])
        trainer = Trainer(learner, settings, environment, folder)
        if checkpoint:
            trainer.resume(*checkpoint)
        trainer.run()
    return trainer


def _resolve_machine(settings: dict[str, Any]) -> dict[str, Any]:
    """The device, engine and thread count, with `auto` decided."""
    name = settings["device"]
    device = torch.device(
        ("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name
    )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is {name}, but PyTorch finds {torch.cuda.device_count()} GPUs.")
    engine = (
        default_engine(device, settings["steps"])
        if settings["engine"] == "auto"
        else settings["engine"]
    )
    if engine != "eager" and (engine == "cuda_graph") != (device.type == "cuda"):
        raise InputError(f"The engine {engine} does not run on the device {device}.")
    threads = settings["threads"] or min(torch.get_num_threads(), MAX_DEFAULT_THREADS)
    return {"device": str(device), "engine": engine, "threads": threads}


@contextmanager
def _isolated(settings: dict[str, Any]) -> Iterator[None]:
    """Seed PyTorch and set its threads, then give the caller's own back."""
    device = torch.device(settings["device"])
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
        torch.default_generator.manual_seed(settings["seed"])
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(settings["seed"])
        with cpu_threads(settings["threads"]):
            yield


@contextmanager
def _memory_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # PyTorch has no class for a failed allocation on the CPU
        if not (isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)):
            raise
        raise TrainingError(
            "Out of memory. Lower batch_size, window or hidden. A GPU holds the whole dataset, "
            "so use device=cpu for a larger one."
        ) from error
