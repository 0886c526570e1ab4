"""OG-MARL Vaults: zarr arrays of `[stream, step, agent, ...]` in an OCDBT store."""

from pathlib import Path
from typing import Any

import numpy as np

from marl_offline.data.checks import LARGEST_VALUE
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.endings import ONGOING, as_flags, ends_from_flags
from marl_offline.data.inference import stored_actions, uniform_team
from marl_offline.data.limits import (
    array_bytes,
    check_declared,
    check_memory,
    read_json,
    stored_bytes,
)
from marl_offline.data.spaces import Array
from marl_offline.data.steps import StepLog, assemble
from marl_offline.errors import InputError, require

NAME = "Vault"
REQUIRED = ("observations", "actions", "rewards", "terminals", "truncations")
INFOS = {"legals": "legal", "state": "state"}


def recognises(path: Path) -> bool:
    return (path / "manifest.ocdbt").is_file()


def read(path: Path, time_limit: int | None) -> Dataset:
    metadata = read_json(path / "metadata.json")
    if not str(metadata["version"]).startswith("1."):
        raise InputError(f"It has Vault format {metadata['version']}, and this release reads 1.x.")
    structure = metadata["structure_shape"]
    if missing := [name for name in REQUIRED if name not in structure]:
        raise InputError(f"This Vault lacks {missing}, which OG-MARL's have.")
    leaves = {name: f"{name}." for name in REQUIRED}
    leaves |= {INFOS[key]: f"infos.{key}." for key in INFOS if key in structure.get("infos", ())}
    length = int(_open(path, "vault_index")[0].read().result())
    if length < 1:
        raise InputError("It holds no steps.")
    steps = _read_leaves(path, leaves, length)

    terminals = as_flags(steps["terminals"].reshape(len(steps["terminals"]), -1), "terminals")
    flagged = terminals | as_flags(steps.pop("truncations").reshape(terminals.shape), "truncations")
    ends = ends_from_flags(terminals.all(1), flagged.all(1))
    stream_ends = ends[length - 1 :: length]
    stream_ends[stream_ends == ONGOING] = Ending.CUT
    # An agent that has left keeps its flag until the team's episode ends.
    left = flagged & np.roll(flagged & (ends == ONGOING)[:, None], 1, axis=0)
    action = stored_actions(steps["actions"], steps["actions"].shape[2:], steps.get("legal"))
    team = uniform_team(steps["observations"], action, agent_axis=1)
    log = StepLog(team, ends, steps | {"terminals": terminals, "present": ~left})
    data = assemble(log, {"format": NAME, "file": "/".join(path.resolve().parts[-2:])})
    _keep_parting_observations(data, steps["observations"], left)
    return data


def _keep_parting_observations(data: Dataset, observations: Array, left: Array) -> None:
    """The row after an agent's last step holds its final observation, although it is absent."""
    steps, agents = np.nonzero(left & ~np.roll(left, 1, axis=0))
    parting = observations[steps, agents].reshape(len(steps), data.team.observation_width)
    rows = np.flatnonzero(data.is_step)[steps]
    data.observations[rows, agents] = np.where(np.abs(parting) < LARGEST_VALUE, parting, 0)


def _open(path: Path, leaf: str) -> Any:
    base = {"driver": "file", "path": f"{path.resolve()}/"}
    spec = {"driver": "zarr", "kvstore": {"driver": "ocdbt", "path": leaf, "base": base}}
    return require("tensorstore", "vault").open(spec, read=True).result()


def _read_leaves(path: Path, leaves: dict[str, str], length: int) -> dict[str, Array]:
    """The streams one after another. The stored time axis goes on with zeros past `length`."""
    stores = {name: _open(path, leaf) for name, leaf in leaves.items()}
    size = sum(
        array_bytes((store.shape[0], length, *store.shape[2:]), store.dtype.numpy_dtype)
        for store in stores.values()
    )
    check_declared(size, stored_bytes(path))
    check_memory(size)
    return {
        name: store[:, :length].read().result().reshape(-1, *store.shape[2:])
        for name, store in stores.items()
    }
