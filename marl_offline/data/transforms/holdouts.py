"""Dividing episodes into a training side and a held-out side, with no copy on both."""

from typing import Literal

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.data.transforms.copies import Copies
from marl_offline.errors import InputError

SplitBy = Literal["episode", "time", "site"]


def share_of(share: float, total: int) -> int:
    return max(1, round(share * total))


def split_masks(data: Dataset, share: float, by: SplitBy, order: Array) -> tuple[Array, Array]:
    """`[episode]` masks of the two sides. `order` is a random permutation of the episodes."""
    count = share_of(share, data.episodes)
    if count >= data.episodes:
        raise InputError(f"{data.episodes} episodes are too few to hold out {share:g}.")
    families = Copies(data).families
    if by == "episode":
        held = _whole_groups(families, count, order)
        earlier, problem = ~held, "The episodes are all copies or overlapping pieces of each other"
    elif by == "site":
        held = _whole_groups(_site_groups(data), count, order)
        earlier, problem = ~held, "The data has one site, or the others hold only copies of it"
    else:
        earlier, held = _latest(data, count)
        problem = "No episode ends before the latest ones begin, other than copies of them"
    train = earlier & ~np.isin(families, families[held])
    if not train.any():
        raise InputError(f"{problem}, so it cannot be split by {by}.")
    return train, held


def _site_groups(data: Dataset) -> Array:
    if data.sites is None:
        raise InputError(
            "A split by site needs each episode's site, and this data has none. Name their column "
            "as 'site' in the mapping."
        )
    _, firsts, sites = np.unique(data.sites, return_index=True, return_inverse=True)
    return firsts[sites]


def _whole_groups(groups: Array, count: int, order: Array) -> Array:
    """Groups in random order, each if it brings the size nearer to `count`.

    A group goes by its first episode, so that a large one is no likelier to come early.
    """
    sizes, chosen = np.bincount(groups, minlength=len(groups)), list[int]()
    leaders = order[sizes[order] > 0]
    for leader, size in zip(leaders.tolist(), sizes[leaders].tolist(), strict=True):
        if size < 2 * count and len(chosen) < len(leaders) - 1:
            chosen.append(leader)
            count -= size
    return np.isin(groups, chosen or leaders[sizes[leaders].argmin()])


def is_clock(firsts: Array, period: float | None) -> bool:
    """Whether episodes that begin at these steps share a clock, and do not each count anew."""
    return bool(period or np.mean(firsts == firsts.min()) <= 0.5)


def _times(data: Dataset) -> Array:
    """`[episode, 2]`. Without a clock, the episodes' order."""
    period = data.origin.get("mapping", {}).get("period")
    if data.times is not None and is_clock(data.times[:, 0], period):
        return data.times
    return np.arange(data.episodes).repeat(2).reshape(-1, 2)


def _latest(data: Dataset, count: int) -> tuple[Array, Array]:
    """The episodes that end before a moment, and about `count` that begin then or later."""
    first, last = _times(data).T
    moments = np.unique(first)
    moments = moments[moments > min(last.min(), np.nextafter(moments[-1], -np.inf))]
    later = data.episodes - np.searchsorted(np.sort(first), moments)
    moment = moments[np.abs(later - count).argmin()]
    return last < moment, first >= moment
