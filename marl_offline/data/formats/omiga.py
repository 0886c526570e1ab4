"""OMIGA HDF5: flat `[step, agent, ...]` arrays, where one flag marks falls and time-outs alike."""

from pathlib import Path

from marl_offline.data.building.endings import ends_from_flags
from marl_offline.data.building.inference import stored_actions, uniform_team
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset
from marl_offline.data.formats.hdf5 import has_keys, open_hdf5
from marl_offline.errors import InputError

NAME = "OMIGA"
STANDARDISED = (
    "OMIGA's environment adds an agent id to the full state and standardises each such vector. "
    "A policy trained on this data needs the same inputs when it acts."
)


def recognises(path: Path) -> bool:
    return has_keys(path, "o", "a", "r", "d")


def read(path: Path, time_limit: int | None) -> Dataset:
    with open_hdf5(path) as file:
        observations, actions = file["o"], file["a"]
        if observations.ndim != 3:
            raise InputError("'o' should be [step, agent, value].")
        state = file.get("s")
        if state is not None and state.ndim == 3:  # copies that differ only by the agent's id
            state = state[:, 0]
        log = StepLog(
            uniform_team(observations, stored_actions(actions, actions.shape[2:]), agent_axis=1),
            ends_from_flags(file.flags("d")),
            {
                "observations": observations,
                "actions": actions,
                "rewards": file["r"],
                "state": state,
            },
            notes=(STANDARDISED,),
        )
        return assemble(log, {"format": NAME, "file": path.name})
