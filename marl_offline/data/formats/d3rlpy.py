"""d3rlpy HDF5: flat arrays in version 1.0, and arrays for each episode in 2.1."""

from itertools import count, takewhile
from pathlib import Path

import numpy as np

from marl_offline.data.building.endings import ONGOING, ends_from_flags
from marl_offline.data.building.inference import stored_actions, uniform_team
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.formats.hdf5 import Hdf5, has_keys, open_hdf5
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError

NAME = "d3rlpy"


def recognises(path: Path) -> bool:
    marks = (("num_episodes", "columns"), ("discrete_action",), ("episode_terminals",))
    return any(has_keys(path, *keys) for keys in marks)


def read(path: Path, time_limit: int | None) -> Dataset:
    with open_hdf5(path) as file:
        log = _by_episode(file) if "num_episodes" in file else _flat(file, time_limit)
        return assemble(log, {"format": NAME, "file": path.name})


def _flat(file: Hdf5, time_limit: int | None) -> StepLog:
    terminal, actions = file.flags("terminals"), file.read("actions")
    # `terminals` can be set on two rows of one failure, so it cannot split episodes itself.
    flagged = "episode_terminals" in file
    ended = file.flags("episode_terminals") if flagged else terminal
    discrete = file.number("discrete_action") if "discrete_action" in file else None
    typed = actions if discrete is None else np.nan_to_num(actions).astype(int if discrete else "f")
    steps = {"observations": file["observations"], "actions": actions, "rewards": file["rewards"]}
    return StepLog(
        uniform_team(steps["observations"], stored_actions(typed, actions.shape[1:]), None),
        ends_from_flags(terminal & ended, ended),
        steps,
        unflagged_limit=None if flagged else time_limit,
    )


def _by_episode(file: Hdf5) -> StepLog:
    if (version := file.text("version")) != "2.1":
        raise InputError(f"It has d3rlpy format {version}, and this release reads 1.0 and 2.1.")
    parts: dict[str, list[Array]] = {"observations": [], "actions": [], "rewards": []}
    ends = []
    for index in range(int(file.number("num_episodes"))):
        for name, arrays in parts.items():
            arrays.append(_joined(file, f"{name}_{index}"))
        lengths = {len(arrays[-1]) for arrays in parts.values()}
        if len(lengths) > 1 or 0 in lengths:
            raise InputError(f"The arrays of episode {index} are empty or differ in length.")
        ends.append(np.full(lengths.pop(), ONGOING, np.int8))
        ends[-1][-1] = Ending.TERMINAL if file.number(f"terminated_{index}") else Ending.TIMEOUT
    if not ends:
        raise InputError("It holds no episodes.")
    steps = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    action = stored_actions(steps["actions"], steps["actions"].shape[1:])
    return StepLog(uniform_team(steps["observations"], action, None), np.concatenate(ends), steps)


def _joined(file: Hdf5, key: str) -> Array:
    """One array, or the members of a tuple side by side."""
    if key in file or f"{key}_0" not in file:
        return file.read(key)
    members = map(file.read, takewhile(file.__contains__, (f"{key}_{j}" for j in count())))
    return np.hstack([member.reshape(len(member), -1) for member in members])
