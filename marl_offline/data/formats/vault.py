"""OG-MARL Vaults: zarr arrays of `[stream, step, agent, ...]` in an OCDBT store."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from marl_offline.data.building.endings import ONGOING, as_flags, ends_from_flags
from marl_offline.data.building.inference import observation_box, stored_actions
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.figures import WELL_KNOWN, stored_figures
from marl_offline.data.io.failures import parse_header
from marl_offline.data.io.limits import (
    array_bytes,
    check_agents,
    check_declared,
    check_memory,
    read_json,
    stored_bytes,
)
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.data.validation import LARGEST_VALUE
from marl_offline.errors import InputError, require

NAME = "Vault"
REQUIRED = ("observations", "actions", "rewards", "terminals", "truncations")
INFOS = {"legals": "legal", "state": "state"}
CHASE_AGENTS = 4  # three predators, then their prey
CHASE_WIDTHS = {"simple_tag": [16, 16, 16, 14], "simple_world": [24, 24, 24, 22]}
PREY = (
    "The fourth agent is the prey, whose reward is not the team's, so it is left out. "
    "The team is the three predators."
)


class _Structure(BaseModel, extra="allow"):
    infos: dict[str, Any] | list[str] = {}


def recognises(path: Path) -> bool:
    return (path / "manifest.ocdbt").is_file()


def read(path: Path, time_limit: int | None) -> Dataset:
    metadata = read_json(path / "metadata.json")
    if not str(metadata["version"]).startswith("1."):
        raise InputError(f"It has Vault format {metadata['version']}, and this release reads 1.x.")
    structure = dict(parse_header(_Structure, metadata["structure_shape"], "metadata.json"))
    if missing := [name for name in REQUIRED if name not in structure]:
        raise InputError(f"This Vault lacks {missing}, which OG-MARL's have.")
    leaves = {name: f"{name}." for name in REQUIRED}
    leaves |= {INFOS[key]: f"infos.{key}." for key in INFOS if key in structure["infos"]}
    known = [key for key in WELL_KNOWN if key in structure["infos"]]
    leaves |= {key: f"infos.{key}." for key in known if _is_array(structure["infos"], key)}
    length = int(_open(path, "vault_index")[0].read().result())
    if length < 1:
        raise InputError("It holds no steps.")
    steps = _read_leaves(path, leaves, length)
    reported = {key: steps.pop(key) for key in known if key in steps}
    if "state" in steps and steps["state"].ndim == 2:
        steps["state"] = _without_padded_columns(steps["state"])
    team, notes = _unpadded_team(steps), []
    figures = stored_figures(reported.get, len(steps["actions"]), len(team))
    if _has_prey(path, team):
        team, notes = team.part(range(len(team) - 1)), [PREY]
        steps = {name: v if name == "state" else v[:, :-1] for name, v in steps.items()}
        figures = {k: v._replace(values=v.values[:, : len(team)]) for k, v in figures.items()}
    for name, width in (("observations", team.observation_width), ("actions", team.action_columns)):
        steps[name] = steps[name].reshape(*steps[name].shape[:2], -1)[..., :width]

    terminals = as_flags(steps["terminals"].reshape(len(steps["terminals"]), -1), "terminals")
    flagged = terminals | as_flags(steps.pop("truncations").reshape(terminals.shape), "truncations")
    ends = ends_from_flags(terminals.all(1), flagged.all(1))
    stream_ends = ends[length - 1 :: length]
    stream_ends[stream_ends == ONGOING] = Ending.CUT
    # An agent that has left keeps its flag until the team's episode ends.
    left = flagged & np.roll(flagged & (ends == ONGOING)[:, None], 1, axis=0)
    steps |= {"terminals": terminals, "present": ~left}
    log = StepLog(team, ends, steps, notes=tuple(notes), figures=figures)
    data = assemble(log, {"format": NAME, "file": "/".join(path.resolve().parts[-2:])})
    _keep_parting_observations(data, steps["observations"], left)
    return data


def _is_array(infos: dict[str, Any] | list[str], key: str) -> bool:
    return isinstance(infos, list) or not isinstance(infos[key], dict)


def _padding(values: Array) -> Array:
    """Where every step has -inf, with which OG-MARL pads narrower agents."""
    padding = values[0] == -np.inf
    padding[padding] = (values[:, padding] == -np.inf).all(0)
    return padding


def _without_padded_columns(state: Array) -> Array:
    padding = _padding(state)
    return state[:, ~padding] if 0 < padding.sum() < padding.size else state


def _unpadded_shapes(values: Array) -> list[tuple[int, ...]]:
    """Each agent's own shape. The padding after its vector becomes zeros, in place."""
    check_agents(values.shape[1])
    if values.ndim != 3:
        return [values.shape[2:]] * values.shape[1]
    trailing = np.logical_and.accumulate(_padding(values)[:, ::-1], 1)[:, ::-1]
    trailing &= ~trailing[:, :1]  # an agent with nothing else is damaged, not padded
    values[:, trailing] = 0
    return [(width,) for width in (~trailing).sum(1).tolist()]


def _unpadded_team(steps: dict[str, Array]) -> Team:
    seen, taken = steps["observations"], steps["actions"]
    boxes = [observation_box(shape, seen.dtype) for shape in _unpadded_shapes(seen)]
    shapes = _unpadded_shapes(taken)
    actions = {shape: stored_actions(taken, shape, steps.get("legal")) for shape in set(shapes)}
    return Team.unnamed([(box, actions[shape]) for box, shape in zip(boxes, shapes, strict=True)])


def _has_prey(path: Path, team: Team) -> bool:
    """Whether this is a chase of OMAR's, known by its name or else by its agents' widths."""
    widths = [agent.observation.width for agent in team.agents]
    named = path.resolve().parent.stem in CHASE_WIDTHS and len(team) == CHASE_AGENTS
    return named or widths in CHASE_WIDTHS.values()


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
