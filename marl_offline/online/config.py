"""The settings that runs in an environment add to those of `train`."""

from marl_offline.settings import Count, Fraction, Positive
from marl_offline.training.config import RunConfig


class OnlineConfig(RunConfig):
    env_steps_per_update: Positive | None = None
    """Steps played for each update. By default 1, a batch's worth for `a2c`, and a quarter of one
    for `mappo`."""
    round_episodes: Count | None = None
    """Episodes played at a time, between updates. By default 4, or 16 for `a2c` and `mappo`."""
    opening_steps: Count = 1000
    """Steps played before the first update."""
    buffer_rows: Count | None = None
    """Room for new steps, and a row more for each episode. By default a million, within 2 GiB."""
    store_state: bool = True
    """Read the environment's global state, if it has one."""


class ExploringConfig(OnlineConfig):
    random_actions: Fraction | None = None
    """ε. By default 0 for a policy that samples, and 0.05 for one that chooses by its critic."""


class FinetuneConfig(ExploringConfig):
    logged_share: Fraction = 0.5
    """The share of each batch that comes from the logged data."""


class ScratchConfig(ExploringConfig):
    exploration_share: Fraction = 0.2
    """The share of the run in which the chance of a random action falls from 1 to ε, unless 0."""
    snapshot_episodes: Count = 32
    """Episodes that score each of the snapshots from which `collect` makes tiers."""


class DaggerConfig(OnlineConfig):
    algo: str = "bc"
    env_steps_per_update: Positive | None = 10
    """Steps that the expert labels for each update."""
    opening_steps: Count = 1
    store_state: bool = False
