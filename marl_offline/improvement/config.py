"""The settings of `improve`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from marl_offline.data.io.loading import LoadOptions
from marl_offline.data.transforms.holdouts import SplitBy
from marl_offline.settings import Count, Positive, Seed


class ImproveConfig(LoadOptions):
    out: Path
    """The folder for the chosen policy, its page and the work behind them."""
    minutes: Annotated[Positive, Field(le=100_000)] = 10
    """The time to plan for. With less than the job needs, it trains fewer candidates, for fewer
    updates."""
    limits: dict[str, float] = Field(default_factory=dict)
    """For some figures, the most that an episode may have on average."""
    probabilities: str | None = None
    """The figure that holds the probability of each agent's logged action."""
    holdout: float = Field(default=0.25, gt=0, lt=1)
    """The share of the episodes that is kept for the final verdict alone."""
    by: SplitBy = "episode"
    """Which episodes those are: any, the latest by `time`, or those of whole `site`s."""
    base: dict[str, Any] = Field(default_factory=dict)
    """Train settings of every candidate, such as `recurrent` or `sharing`."""
    seed: Seed = 0
    """Fixes the split, the training and the estimates."""
    workers: Count | None = None
    """Candidates that train at once on this machine. By default one for each core or GPU."""
    scheduler: str | None = None
    """The address of a Dask scheduler, to train on its workers instead."""
