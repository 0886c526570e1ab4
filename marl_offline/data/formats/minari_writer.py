"""Writes one agent's data as a Minari dataset in HDF5, without the minari package."""

import json
import os
import re
from pathlib import Path

import numpy as np

from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.formats.hdf5_writer import new_hdf5
from marl_offline.data.formats.minari import HEADER, MAIN_FILE
from marl_offline.data.formats.minari_spaces import Keys, describe, hdf5_key, keyed_leaves
from marl_offline.data.spaces import ActionSpace, Array, Box, Discrete
from marl_offline.data.text import listed
from marl_offline.data.values import MASK_KEY
from marl_offline.errors import InputError
from marl_offline.files import PathLike, atomic, free_path

MINARI_VERSION = "0.6.0"  # the first layout that can declare its images uncompressed


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def write(data: Dataset, path: PathLike) -> tuple[int, int, list[str]]:
    """Returns the episodes and steps written, and what the format could not hold."""
    data.require_rewards("Minari")
    if len(data.team) > 1:
        raise InputError(f"Minari holds one agent's data, and this has {len(data.team)} agents.")
    if not data.present[data.is_step].all():
        raise InputError("Minari cannot hold steps at which the agent is absent.")
    path, agent = free_path(path), data.team.agents[0]
    # Minari needs a final observation. Where a time-out has none, its last step provides it.
    lost = ~data.present[data.final_rows, 0]
    shortened = lost & (data.endings != Ending.TERMINAL)
    lengths = data.lengths - shortened
    kept = np.flatnonzero(lengths)
    if not len(kept):
        raise InputError("No step has a successor, and Minari needs one for each.")
    metadata = {
        "dataset_id": _dataset_id(path),
        "total_episodes": len(kept),
        "total_steps": int(lengths.sum()),
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "observation_space": json.dumps(describe(agent.observation)),
        "action_space": json.dumps(describe(agent.action)),
        "minari_version": MINARI_VERSION,
    } | {key: data.origin[key] for key in ("ref_min_score", "ref_max_score") if key in data.origin}
    first_rows = data.first_rows
    with atomic(path) as folder:
        (folder / "data").mkdir(parents=True)
        with new_hdf5(folder / "data" / MAIN_FILE) as file:
            for index, episode in enumerate(kept.tolist()):
                rows = first_rows[episode] + np.arange(lengths[episode] + 1)
                rows[-1] -= lost[episode] and not shortened[episode]  # unused after a terminal
                for keys, values in _episode(data, rows, data.endings[episode]).items():
                    file[hdf5_key(index, keys)] = values
                file[hdf5_key(index, ())].attrs.update(id=index, total_steps=len(rows) - 1)
        (folder / "data" / HEADER).write_text(json.dumps(metadata), encoding="utf-8")
    note = (
        f"{shortened.sum():,} episodes have no final observation, which Minari needs, so their "
        "last action and reward were left out."
    )
    lost_figures = f"These figures were left out: {listed(list(data.figures))}."
    notes = [note] * bool(shortened.any()) + [lost_figures] * bool(data.figures)
    return len(kept), int(lengths.sum()), notes


def _dataset_id(path: Path) -> str:
    root = minari_root().resolve()
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    name = re.sub(r"[^-\w/]", "_", name)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"


def _episode(data: Dataset, rows: Array, ending: int) -> dict[Keys, Array]:
    agent, steps = data.team.agents[0], rows[:-1]
    truncations = np.zeros(len(steps), bool)
    truncations[-1] = ending == Ending.TIMEOUT
    arrays: dict[Keys, Array] = {
        ("actions",): _shaped(agent.action, data.actions[steps, 0]),
        ("rewards",): data.rewards[steps, 0].astype(np.float64),
        ("terminations",): data.terminals[steps, 0],
        ("truncations",): truncations,
    }
    rest = data.observations[rows, 0]
    for keys, leaf in keyed_leaves(agent.observation, ("observations",)):
        own, rest = rest[:, : leaf.width], rest[:, leaf.width :]
        if not isinstance(leaf, Box):
            one_hots = np.split(own, np.cumsum(leaf.counts)[:-1], axis=1)
            own = np.stack([part.argmax(1) for part in one_hots], 1)
        arrays[keys] = _shaped(leaf, own)
    if data.legal is not None:
        arrays["infos", MASK_KEY] = data.legal[rows, 0].astype(np.int8)
    if data.state is not None:
        arrays["infos", "state"] = data.state[rows]
    return arrays


def _shaped(space: ActionSpace, columns: Array) -> Array:
    if isinstance(space, Box):
        return columns.astype(space.dtype).reshape(len(columns), *space.shape)
    values = columns.astype(np.int64) + space.start
    return (
        values[:, 0] if isinstance(space, Discrete) else values.reshape(len(values), *space.shape)
    )
