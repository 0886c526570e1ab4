"""The settings of an estimate."""

from typing import Annotated, Literal

from pydantic import Field

from marl_offline.algorithms.config import Widths
from marl_offline.data.io.loading import LoadOptions
from marl_offline.settings import Count, Positive, Seed, Settings


class ModelOptions(Settings):
    steps: Count = 5000
    """Updates of the model."""
    hidden: Widths = (64, 64, 64)
    """Widths of its hidden layers."""
    learning_rate: Positive = 1e-2
    """Its rate at the start of a cosine schedule."""


class FitOptions(Settings):
    steps: Count | None = None
    """Updates of the critics. By default 20 for each step of the horizon, or 2,000."""
    ensemble: Annotated[Count, Field(ge=2, le=32)] = 4
    """Critics for each policy, and models. Their mean is an estimate, their spread its interval."""
    hidden: Widths = (64, 64)
    """Widths of the critics' hidden layers."""
    batch_size: Annotated[Count, Field(le=2048)] = 256
    """Transitions in each network's batch."""
    learning_rate: Positive = 4e-3
    """The critics' rate at the start of a cosine schedule."""
    model: ModelOptions | Literal[False] = ModelOptions()
    """The learned model of the task, or `false` for none."""
    seed: Seed = 0
    """Fixes the first weights, the batches and the resampling."""


class EstimateConfig(FitOptions, LoadOptions):
    threads: Annotated[Count, Field(le=1024)] | None = None
    """CPU threads. By default up to 4, for as long as they help."""
