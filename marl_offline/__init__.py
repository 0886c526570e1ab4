"""Offline multi-agent reinforcement learning: train a team from logged episodes alone."""

from importlib import import_module
from typing import Any

# Names load on first use, so that the command line starts without PyTorch.
_HOMES = {
    "Dataset": "data.dataset",
    "DataWarning": "errors",
    "InputError": "errors",
    "Learner": "training.learner",
    "Policy": "policy",
    "Run": "training.train",
    "TrainingError": "errors",
    "catalogue": "listing",
    "collect": "rollout.collection",
    "convert": "data.io.conversion",
    "dagger": "online.dagger",
    "download": "data.io.downloads",
    "estimate": "estimation.estimate",
    "evaluate": "rollout.evaluation",
    "export": "exporting.export",
    "finetune": "online.finetuning",
    "from_arrays": "data.logs.arrays",
    "from_table": "data.logs.table",
    "inspect": "data.inspection.summary",
    "load_dataset": "data.io.loading",
    "load_policy": "policy",
    "recover_rewards": "online.rewards",
    "report": "experiments.report.writing",
    "split": "data.transforms.subsets",
    "sweep": "experiments.sweep",
    "train": "training.train",
    "train_online": "online.scratch",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
