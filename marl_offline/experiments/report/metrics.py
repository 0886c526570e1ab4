"""What a report compares: the return, the win rate or another figure."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from marl_offline.data.figures import PREFIX, WIN_RATE, WON, figure_name, metrics_in
from marl_offline.data.text import printable
from marl_offline.errors import InputError
from marl_offline.experiments.folder import PlannedDataset, Record

Better = Literal["higher", "lower"]
SHARES = (WIN_RATE, f"{PREFIX}is_success", f"{PREFIX}success")  # alike on every task
COST = re.compile(r"(?<![a-z])costs?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Metric:
    key: str = "mean_return"  # among a run's metrics
    better: Better = "higher"
    assumed: bool = False  # whether nobody said which way is better

    @property
    def is_return(self) -> bool:
        return self.key == "mean_return"

    @property
    def name(self) -> str:
        """As users type it."""
        return "return" if self.is_return else self.key.removeprefix(PREFIX)

    @property
    def label(self) -> str:
        return "win rate" if self.key == WIN_RATE else self.name

    @property
    def sign(self) -> int:
        """Makes more of it better."""
        return 1 if self.better == "higher" else -1

    def of_evaluation(self, evaluation: Mapping[str, Any]) -> float | None:
        return (evaluation if self.is_return else metrics_in(evaluation)).get(self.key)

    def curve(self, record: Record) -> dict[int, float]:
        if self.is_return:
            return record.curve
        return {step: own[self.key] for step, own in record.metrics.items() if self.key in own}

    def view(self, dataset: PlannedDataset) -> PlannedDataset:
        """The dataset with its own level of the metric. Reference returns say nothing of others."""
        own = {"mean_return": dataset.metrics.get(self.key), "reference": None}
        return dataset if self.is_return else dataset.model_copy(update=own)

    def in_columns(self, row: dict[str, Any]) -> dict[str, Any]:
        """A row of a sheet, whose columns for the return hold this metric."""
        if self.is_return:
            return row
        unused = ("mean_score", "sd_score", "random_return", "expert_return")
        own = {key.replace("_return", "_value"): v for key, v in row.items() if key not in unused}
        return {"metric": self.name} | own


def choose_metric(name: str, better: Better | None, evaluations: Iterable[Any]) -> Metric:
    """The metric `name`, which some evaluation must hold."""
    keys = ["mean_return", *sorted({key for own in evaluations for key in metrics_in(own)})]
    known = {Metric(key).name: key for key in keys if key.startswith(PREFIX)}
    known |= {Metric(key).name: key for key in keys if not key.startswith(PREFIX)}
    figure = figure_name(name)
    key = name if name in keys else known.get(WIN_RATE if figure == WON else figure)
    if key is None:
        names = ", ".join(dict.fromkeys(Metric(key).name for key in keys))
        raise InputError(printable(f"No evaluation has the metric '{name}'. Choose from: {names}."))
    if key == "mean_return" and better == "lower":
        raise InputError(
            "A higher return is always better. Name another metric, as in metric=cost."
        )
    usual: Better | None = "lower" if COST.search(key) else None
    usual = "higher" if key in ("mean_return", *SHARES) else usual
    return Metric(key, better or usual or "higher", assumed=not (better or usual))
