"""The settings of an estimate."""

from typing import Annotated, Literal

from pydantic import Field

from marl_offline.algorithms.config import Memory, Widths
from marl_offline.data.io.loading import LoadOptions
from marl_offline.settings import Count, Positive, Seed, Settings


class ModelOptions(Settings):
    steps: Count = 2000
    """Updates of the world model."""
    hidden: Widths = (128, 128, 128)
    """Widths of its hidden layers."""
    learning_rate: Positive = 4e-3
    """Its rate at the start of a cosine schedule."""
    memory: Memory | None = None
    """Earlier steps that it reads. By default 2 for a recurrent policy, and else 0."""
    play: Count = 150_000
    """About how many steps of agents each policy plays in it."""


class FitOptions(Settings):
    steps: Count = 1000
    """Updates of the networks that imitate the logged behaviour."""
    ensemble: Annotated[Count, Field(ge=2, le=32)] = 4
    """Members of the world model. Their disagreement is a part of the interval."""
    hidden: Widths = (64, 64, 64)
    """Widths of the behaviour's hidden layers."""
    batch_size: Annotated[Count, Field(le=2048)] | None = None
    """Steps in a batch. By default as in training."""
    learning_rate: Positive = 4e-3
    """The behaviour's rate at the start of a cosine schedule."""
    model: ModelOptions | Literal[False] = ModelOptions()
    """The world model, or `false` for none."""
    probabilities: str | None = None
    """The figure that holds the probability of each agent's logged action."""
    limits: dict[str, float] = Field(default_factory=dict)
    """For some figures, the most that an episode may have on average."""
    seed: Seed = 0
    """Fixes the first weights, the batches and the imagined episodes."""


class EstimateConfig(FitOptions, LoadOptions):
    threads: Annotated[Count, Field(le=1024)] | None = None
    """CPU threads. By default up to 4, for as long as they help."""
