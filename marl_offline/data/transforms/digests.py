"""A compact record of training episodes, by which a policy can recognise them in other data."""

import base64
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.data.transforms.copies import Copies
from marl_offline.data.transforms.hashes import episode_hashes, joined, step_hashes

MOST = 2048  # episodes; the smallest hashes are a random sample of more
STRETCH = 8  # steps
STORED = "<u8"


def training_digests(data: Dataset) -> dict[str, str]:
    """The arrays' hash, and one for each episode that chance would not repeat.

    Where it can, a stretch stands for its episode, so that it is found in a log cut otherwise.
    """
    copies = Copies(data)
    digests = copies.hashes
    if copies.steps_are_rare:
        middles = copies.firsts + (data.lengths - STRETCH).clip(0) // 2
        changes = np.cumsum(copies.steps != np.roll(copies.steps, 1))
        busy = changes.take(middles + STRETCH - 1, mode="clip") - changes[middles] == STRETCH - 1
        stretches = _stretches(copies.steps)[middles]
        digests = np.where(busy & (data.lengths >= STRETCH), stretches, digests)
    kept = np.unique(digests[copies.unmistakable])[:MOST].astype(STORED)
    return {"sha256": data.fingerprint, "episodes": base64.b64encode(kept.tobytes()).decode()}


def recognises(digests: dict[str, Any], data: Dataset) -> bool:
    """Whether the data holds one of the recorded episodes."""
    recorded = np.frombuffer(base64.b64decode(digests["episodes"]), STORED)
    steps = step_hashes(data)
    return bool(
        np.isin(recorded, np.hstack([episode_hashes(data, steps), _stretches(steps)])).any()
    )


def _stretches(steps: Array) -> Array:
    """`[step]` hashes of the stretch that begins there."""
    hashes = steps
    for ahead in range(1, STRETCH):
        hashes = joined(hashes, np.roll(steps, -ahead))
    return hashes
