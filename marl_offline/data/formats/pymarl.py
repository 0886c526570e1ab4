"""PyMARL episode buffers in HDF5: `[episode, slot, ...]` arrays padded to the step limit."""

from pathlib import Path

import h5py
import numpy as np

from marl_offline.data.building import build_dataset
from marl_offline.data.dataset import CHUNK_VALUES, Dataset, Ending
from marl_offline.data.endings import apply_time_limit, note_pile_up
from marl_offline.data.spaces import ActionSpace, Array, Box, Discrete
from marl_offline.data.team import Team
from marl_offline.errors import InputError

NAME = "PyMARL"
KEYS = {"obs", "actions", "reward", "terminated", "filled"}


def recognises(path: Path) -> bool:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with h5py.File(path) as file:
        return {"obs", "filled"} <= file.keys()


def read(path: Path, time_limit: int | None) -> Dataset:
    with h5py.File(path) as file:
        if missing := KEYS - file.keys():
            raise InputError(f"This PyMARL file lacks {sorted(missing)}.")
        if file["obs"].ndim != 4:
            raise InputError("'obs' should be [episode, slot, agent, value].")
        episodes, slots, agents, width = file["obs"].shape
        filled, flagged = (
            file[key][...].reshape(episodes, slots) != 0 for key in ("filled", "terminated")
        )
        flagged &= filled
        terminal = flagged.any(1)
        # `filled` covers the final observation too, whose action was never executed.
        lengths = np.where(terminal, flagged.argmax(1) + 1, filled.sum(1) - 1)
        used = lengths > 0
        rows = {
            key: _rows(file[key], np.where(used, lengths + 1, 0), slots)
            for key in ("obs", "actions", "reward", "avail_actions", "state")
            if key in file
        }
    present = np.pad(filled, ((0, 0), (0, 1)))[
        used[:, None] & (np.arange(slots + 1) <= lengths[:, None])
    ]
    actions = rows["actions"].reshape(len(present), agents, -1)
    legal = rows.get("avail_actions")
    spaces = (Box(shape=(width,), inferred=True), _action_space(actions, legal))
    empty = episodes - int(used.sum())
    data = build_dataset(
        Team.unnamed([spaces] * agents),
        lengths=lengths[used],
        endings=np.where(terminal, Ending.TERMINAL, Ending.TIMEOUT)[used],
        observations=rows["obs"],
        actions=actions,
        rewards=rows["reward"].reshape(len(present), -1),
        present=present[:, None],
        legal=legal if isinstance(spaces[1], Discrete) else None,
        state=rows.get("state"),
        origin={"format": NAME, "file": path.name},
        notes=(f"{empty:,} episodes without a step were dropped.",) if empty else (),
    )
    return apply_time_limit(data, time_limit) if time_limit else note_pile_up(data)


def _rows(source: h5py.Dataset, sizes: Array, slots: int) -> Array:
    """The first `sizes` slots of each episode, read a block of episodes at a time."""
    if source.shape[:2] != (len(sizes), slots):
        raise InputError(f"'{source.name[1:]}' has shape {source.shape}, which 'obs' does not fit.")
    rows = np.zeros((sizes.sum(), *source.shape[2:]), source.dtype)
    starts = np.cumsum(sizes) - sizes
    block = max(1, CHUNK_VALUES * len(sizes) // max(1, source.size))
    if source.chunks:  # whole chunks, so that none is decompressed twice
        block = -(-block // source.chunks[0]) * source.chunks[0]
    for first in range(0, len(sizes), block):
        part = slice(first, first + block)
        kept = np.arange(slots) < sizes[part, None]
        rows[(starts[part, None] + np.arange(slots))[kept]] = source[part][kept]
    return rows


def _action_space(actions: Array, legal: Array | None) -> ActionSpace:
    columns = actions.shape[-1]
    if actions.dtype.kind == "f" and (legal is None or legal.shape[-1] == columns):
        return Box(shape=(columns,), inferred=True)
    count = actions.max(initial=0) + 1 if legal is None else legal.shape[-1]
    return Discrete(n=int(count), inferred=True)
