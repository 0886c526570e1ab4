"""Choosing whole episodes. The same settings always choose the same ones."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.spaces import Array
from marl_offline.data.transforms.holdouts import SplitBy, share_of, split_masks
from marl_offline.errors import InputError
from marl_offline.settings import Count, Seed, Settings, Share

SPLIT = {"holdout", "by", "part"}


class Subset(Settings):
    """The steps apply in this order. Those that rank returns leave out unfinished episodes."""

    holdout: float | None = Field(default=None, gt=0, lt=1)
    """Set this share of the episodes aside."""
    by: SplitBy = "episode"
    """What `holdout` sets aside: episodes at random, the latest by `time`, or each whole `site`."""
    part: Literal["train", "holdout"] = "train"
    """Which side of `holdout` to load."""
    min_return: float | None = None
    """Keep episodes whose team return is at least this."""
    max_return: float | None = None
    """Keep episodes whose team return is at most this."""
    best: Share | None = None
    """Keep this share of the episodes, highest returns first."""
    fraction: Share | None = None
    """Keep this share of the episodes, at random."""
    episodes: Count | None = None
    """Keep this many episodes, at random."""
    seed: Seed = 0
    """Fixes the random choices. It is separate from a run's seed, so all runs see one subset."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.part == "holdout" and self.holdout is None:
            raise ValueError("part=holdout needs a holdout share")
        if self.by != "episode" and self.holdout is None:
            raise ValueError(f"by={self.by} needs a holdout share")
        if self.fraction and self.episodes:
            raise ValueError("set fraction or episodes, not both")
        return self

    @property
    def splitting(self) -> Subset:
        """The first step alone."""
        return Subset(**self.model_dump(include={*SPLIT, "seed"}))

    @property
    def choosing(self) -> Subset:
        """The steps after the split."""
        return Subset(**self.model_dump(exclude=SPLIT))


def split(
    data: Dataset, holdout: float = 0.1, seed: int = 0, by: SplitBy = "episode"
) -> tuple[Dataset, Dataset]:
    """The training part and the held-out part, as `subset.holdout` loads them."""
    if not isinstance(data, Dataset):
        raise InputError(f"split takes a dataset from load_dataset, not {data!r:.80}.")
    settings = {"holdout": holdout, "seed": seed, "by": by}
    train, held = (
        take_subset(data, Subset.parse(settings | {"part": part})) for part in ("train", "holdout")
    )
    return train, held


def take_subset(data: Dataset, subset: Subset) -> Dataset:
    settings = subset.model_dump(exclude_defaults=True)
    if not settings.keys() - {"seed"}:
        return data
    # NumPy promises that RandomState's stream never changes, which resumed runs rely on.
    order = np.random.RandomState(subset.seed).permutation(data.episodes)
    if subset.holdout:
        train, held = split_masks(data, subset.holdout, subset.by, order)
        order = order[(held if subset.part == "holdout" else train)[order]]
    if subset.best or subset.min_return is not None or subset.max_return is not None:
        order = _by_return(data, order, subset)
    count = subset.episodes or share_of(subset.fraction or 1, len(order))
    if count > len(order):
        raise InputError(f"subset.episodes is {count}, but only {len(order)} episodes are left.")
    chosen = data.take(np.sort(order[:count]))
    parent = {"of_episodes": data.episodes, "of_sha256": data.fingerprint}
    history = [*data.origin.get("subsets", ()), settings | parent]
    return chosen.changed(origin=chosen.origin | {"subsets": history})


def _by_return(data: Dataset, order: Array, subset: Subset) -> Array:
    data.require_rewards("A subset by return")
    returns = data.returns.astype(np.float32)  # as the rewards are, so a reward of 0.7 meets 0.7
    low = -math.inf if subset.min_return is None else subset.min_return
    high = math.inf if subset.max_return is None else subset.max_return
    order = order[((data.endings != Ending.CUT) & (returns >= low) & (returns <= high))[order]]
    if not len(order):
        raise InputError(
            f"No finished episode has a return from {low:g} to {high:g}. The data's returns run "
            f"from {returns.min():g} to {returns.max():g}."
        )
    ranks = np.argsort(-returns[order], kind="stable")
    return order[np.sort(ranks[: share_of(subset.best or 1, len(order))])]
