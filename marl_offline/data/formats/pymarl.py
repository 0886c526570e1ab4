"""PyMARL episode buffers in HDF5: `[episode, slot, ...]` arrays padded to the step limit."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from marl_offline.data.building.endings import as_flags
from marl_offline.data.building.inference import stored_actions, uniform_team
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.episode_arrays import CHUNK_VALUES
from marl_offline.data.figures import figure_rows, stored_figures
from marl_offline.data.formats.hdf5 import Hdf5, has_keys, open_hdf5
from marl_offline.data.io.limits import allocate
from marl_offline.data.spaces import Array, Discrete
from marl_offline.errors import InputError

NAME = "PyMARL"
KEYS = ("obs", "actions", "reward", "terminated", "filled")


def recognises(path: Path) -> bool:
    return has_keys(path, "obs", "filled")


def read(path: Path, time_limit: int | None) -> Dataset:
    with open_hdf5(path) as file:
        if missing := [key for key in KEYS if key not in file]:
            raise InputError(f"This PyMARL file lacks {missing}.")
        if file["obs"].ndim != 4:
            raise InputError("'obs' should be [episode, slot, agent, value].")
        episodes, slots, agents, _ = file["obs"].shape
        filled = as_flags(file.read("filled").reshape(episodes, slots), "filled")
        if (holes := (filled[:, 1:] & ~filled[:, :-1]).any(1)).any():
            raise InputError(f"'filled' has a gap in episode {holes.argmax()}.")
        ends = file.read("terminated").reshape(episodes, slots)
        flagged = as_flags(np.where(filled, ends, 0), "terminated")
        terminal = flagged.any(1)
        # `filled` covers the final observation too, whose action was never executed.
        lengths = np.where(terminal, flagged.argmax(1) + 1, filled.sum(1) - 1)
        used = lengths > 0
        if not used.any():
            raise InputError("It holds no steps.")
        rows = {
            key: _rows(file[key], np.where(used, lengths + 1, 0), slots)
            for key in ("obs", "actions", "reward", "avail_actions", "state")
            if key in file
        }
        read_steps = partial(_steps, file, lengths, slots)
        figures = stored_figures(read_steps, int(lengths[used].sum()), agents)
    present = np.pad(filled, ((0, 0), (0, 1)))[
        used[:, None] & (np.arange(slots + 1) <= lengths[:, None])
    ]
    actions = rows["actions"].reshape(len(present), agents, -1)
    legal = rows.get("avail_actions")
    executed = np.delete(actions, np.cumsum(lengths[used] + 1) - 1, axis=0)
    action = stored_actions(executed, actions.shape[2:], legal)
    empty = episodes - int(used.sum())
    return build_dataset(
        uniform_team(rows["obs"], action, agent_axis=1),
        lengths=lengths[used],
        endings=np.where(terminal, Ending.TERMINAL, Ending.TIMEOUT)[used],
        observations=rows["obs"],
        actions=actions,
        rewards=rows["reward"].reshape(len(present), -1),
        present=present[:, None],
        legal=legal if isinstance(action, Discrete) else None,
        state=rows.get("state"),
        figures=figure_rows(figures, lengths[used]),
        origin={"format": NAME, "file": path.name},
        notes=(f"{empty:,} episodes without a step were dropped.",) if empty else (),
    )


def _steps(file: Hdf5, lengths: Array, slots: int, key: str) -> Array | None:
    """A value for each step, from an array that has one for each slot or for each episode."""
    if key not in file:
        return None
    lengths = lengths.clip(min=0)
    if file[key].shape not in ((len(lengths),), (len(lengths), 1)):
        return _rows(file[key], lengths, slots)
    values = np.zeros(lengths.sum())
    values[np.cumsum(lengths[lengths > 0]) - 1] = file.read(key).ravel()[lengths > 0]
    return values


def _rows(source: h5py.Dataset, sizes: Array, slots: int) -> Array:
    """The first `sizes` slots of each episode, read a block of episodes at a time."""
    if source.shape[:2] != (len(sizes), slots):
        raise InputError(f"'{source.name[1:]}' has shape {source.shape}, which 'obs' does not fit.")
    rows = allocate((sizes.sum(), *source.shape[2:]), source.dtype)
    starts = np.cumsum(sizes) - sizes
    block = max(1, CHUNK_VALUES * len(sizes) // max(1, source.size))
    if source.chunks:  # whole chunks, so that none is decompressed twice
        block = -(-block // source.chunks[0]) * source.chunks[0]
    for first in range(0, len(sizes), block):
        part = slice(first, first + block)
        kept = np.arange(slots) < sizes[part, None]
        rows[(starts[part, None] + np.arange(slots))[kept]] = source[part][kept]
    return rows
