"""OMAR folders: one flat `.npy` file for each field and agent."""

from itertools import count, takewhile
from pathlib import Path

from marl_offline.data.building.endings import as_flags, ends_from_flags
from marl_offline.data.building.inference import observation_box, side_by_side, stored_actions
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset
from marl_offline.data.formats.npy import map_npy
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.errors import InputError

NAME = "OMAR"
MARK = "acs_0.npy"
FIELDS = ("obs", "next_obs", "acs", "rews", "dones")


def recognises(path: Path) -> bool:
    return (path / MARK).is_file()


def read(path: Path, time_limit: int | None) -> Dataset:
    def has_files(agent: int) -> bool:
        return any((path / f"{field}_{agent}.npy").exists() for field in FIELDS)

    agents = list(takewhile(has_files, count()))
    steps = len(map_npy(path / MARK))

    def load(name: str) -> Array:
        if not (path / name).is_file():
            raise InputError(f"This OMAR folder lacks {name}.")
        array = map_npy(path / name)
        if len(array) != steps or array.dtype.kind not in "biuf":
            raise InputError(f"{name} should have {steps} rows of numbers, as {MARK} does.")
        return array

    own = {field: [load(f"{field}_{agent}.npy") for agent in agents] for field in FIELDS}
    team = Team.unnamed(
        [
            (observation_box(seen.shape[1:], seen.dtype), stored_actions(done, done.shape[1:]))
            for seen, done in zip(own["obs"], own["acs"], strict=True)
        ]
    )
    joined = {field: side_by_side(arrays) for field, arrays in own.items()}
    dones = as_flags(joined["dones"][..., 0], "dones")
    log = StepLog(
        team,
        ends_from_flags(dones.all(1)),
        {
            "observations": joined["obs"],
            "actions": joined["acs"],
            "rewards": joined["rews"],
            "terminals": dones,
        },
        successors={"observations": joined["next_obs"]},
        unflagged_limit=None if dones.any() else time_limit,
    )
    if (path / "states_0.npy").exists():  # every agent has a copy
        log.steps["state"], log.successors["state"] = map(
            load, ("states_0.npy", "next_states_0.npy")
        )
    return assemble(log, {"format": NAME, "file": path.name})
