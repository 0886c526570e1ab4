"""Joining datasets of one team."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_offline.data.building.precision import with_dtype
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Dataset
from marl_offline.data.io.limits import allocate
from marl_offline.data.spaces import ActionSpace, Array, Box, Space
from marl_offline.data.team import Agent, Team
from marl_offline.data.text import listed
from marl_offline.errors import InputError


def merge_datasets(parts: Sequence[Dataset]) -> Dataset:
    """The episodes of all parts, in order. Agents are matched by name, or else by position."""
    if len(parts) == 1:
        return parts[0]
    for part in parts:
        part.verify()
    lead = next((part.team for part in parts if part.team.named), parts[0].team)
    orders = [_order(part.team, lead) for part in parts]
    teams = [with_dtype(part.team, np.float32) for part in parts]  # the arrays decide again
    copies = [[team.agents[i] for i in own] for team, own in zip(teams, orders, strict=True)]
    agents = tuple(map(_joint_agent, lead.names, zip(*copies, strict=True), strict=True))
    team = Team(agents=agents, named=lead.named)
    notes = [*dict.fromkeys(note for part in parts for note in part.notes), *_repeats(parts)]

    rows = sum(part.rows for part in parts)
    arrays: dict[str, Any] = {
        name: allocate((rows, *array.shape[1:]), np.result_type(*(getattr(p, name) for p in parts)))
        for name, array in parts[0].arrays().items()
        if name in ("observations", "actions", "rewards", "terminals", "present")
    }
    if any(part.legal is not None for part in parts):
        arrays["legal"] = allocate((rows, *team.action_slots().shape), bool)
    first = 0
    for part, order in zip(parts, orders, strict=True):
        for name, array in arrays.items():
            own = array[first : first + part.rows]
            own[:] = _masks(part, order, team) if name == "legal" else getattr(part, name)[:, order]
        first += part.rows
    widths = {None if part.state is None else part.state.shape[1] for part in parts}
    if len(widths) > 1:
        notes.append("The merged datasets do not all have the same state, so it was left out.")
    if not all(part.has_rewards for part in parts):
        arrays["rewards"] = None
        if any(part.has_rewards for part in parts):
            notes.append("The merged datasets do not all have rewards, so they were left out.")
    joined = ["lengths", "endings", *["state"] * (len(widths) == 1 and None not in widths)]
    arrays |= {name: np.concatenate([getattr(part, name) for part in parts]) for name in joined}
    figures, lost = _joint_figures(parts, orders)
    if lost:
        notes.append(f"Figures that some merged datasets lack were left out: {listed(lost)}.")
    origin = {
        key: value
        for key, value in parts[0].origin.items()
        if key != "sha256" and all(part.origin.get(key) == value for part in parts)
    } | {"merged": [part.origin for part in parts]}
    sites, site_names = _joint_sites(parts)
    joint = {"site_names": site_names, "aliases": _joint_aliases(parts, orders, team)}
    origin = {key: value for key, value in origin.items() if key not in joint}
    origin |= {key: value for key, value in joint.items() if value}
    times = [part.times for part in parts if part.times is not None]
    declared = [part.sentinels for part in parts if part.sentinels is not None]
    return build_dataset(
        team,
        **arrays,
        figures=figures,
        origin=origin,
        notes=tuple(notes),
        keep_float64=True,
        sites=sites,
        times=np.concatenate(times) if len(times) == len(parts) else None,
        sentinels=tuple(sorted(set().union(*declared))) if declared else None,
        fills={
            name: np.concatenate([p.fills.get(name, np.zeros(p.episodes, int)) for p in parts])
            for name in dict.fromkeys(name for part in parts for name in part.fills)
        },
    )


def _joint_figures(
    parts: Sequence[Dataset], orders: list[list[int]]
) -> tuple[dict[str, Array], list[str]]:
    """The figures that all parts have, and the names of the others."""
    names = dict.fromkeys(name for part in parts for name in part.figures)
    shared = {
        name: np.concatenate([p.figures[name][:, o] for p, o in zip(parts, orders, strict=True)])
        for name in names
        if all(name in part.figures for part in parts)
    }
    return shared, [name for name in names if name not in shared]


def _joint_sites(parts: Sequence[Dataset]) -> tuple[Array | None, list[str]]:
    """Each episode's site and the sites' names. One name is one site, whichever part has it."""
    places: dict[str, int] = {}
    sites = []
    for part in parts:
        if part.sites is None:
            return None, []
        own = [places.setdefault(name, len(places)) for name in part.origin["site_names"]]
        sites.append(np.array(own, np.int32)[part.sites])
    return np.concatenate(sites), list(places)


def _joint_aliases(parts: Sequence[Dataset], orders: list[list[int]], team: Team) -> dict[str, str]:
    """The agent that each logged id stands for. A later part overrules an earlier one."""
    aliases: dict[str, str] = {}
    for part, order in zip(parts, orders, strict=True):
        renamed = {part.team.names[own]: name for own, name in zip(order, team.names, strict=True)}
        logged = part.origin.get("aliases", {})
        aliases |= {label: renamed[name] for label, name in logged.items() if name in renamed}
    return aliases


def _order(team: Team, lead: Team) -> list[int]:
    if set(team.names) == set(lead.names):
        return [team.names.index(name) for name in lead.names]
    if team.named or len(team) != len(lead):
        raise InputError(f"Cannot merge data of the agents {lead.names} and {team.names}.")
    return list(range(len(team)))


def _joint_agent(name: str, copies: Sequence[Agent]) -> Agent:
    """Declared spaces must agree, and those inferred from data yield to them."""
    observations = sorted((copy.observation for copy in copies), key=lambda space: space.inferred)
    actions = sorted((copy.action for copy in copies), key=lambda s: (s.inferred, -s.width))
    _require_alike(name, "observations", observations, [space.width for space in observations])
    forms = [(isinstance(copy.action, Box), copy.action_columns) for copy in copies]
    _require_alike(name, "actions", actions, forms)
    return Agent(name=name, observation=observations[0], action=_covering(actions))


def _require_alike(name: str, what: str, spaces: Sequence[Space], forms: Sequence[Any]) -> None:
    if len(set(forms)) > 1 or any(space != spaces[0] for space in spaces if not space.inferred):
        found = " and ".join(dict.fromkeys(map(str, spaces)))
        raise InputError(f"Cannot merge datasets where the {what} of {name} differ: {found}.")


def _covering(spaces: Sequence[Any]) -> ActionSpace:
    first = spaces[0]
    if not first.inferred or first.kind == "discrete":
        return first
    if first.kind == "box":  # the range is measured again
        return first.model_copy(update={"low": None, "high": None})
    counts = np.max([space.counts for space in spaces], 0)
    return first.model_copy(update={"counts": tuple(counts.tolist())})


def _masks(part: Dataset, order: list[int], team: Team) -> Any:
    slots = team.action_slots()
    if part.legal is None:
        return slots
    if part.legal.shape[-1] != slots.shape[1]:
        raise InputError("Cannot merge datasets whose masks have different numbers of actions.")
    return part.legal[:, order]


def _repeats(parts: Sequence[Dataset]) -> list[str]:
    prints = [part.fingerprint for part in parts]
    return [
        f"Dataset {index + 1} of the merge is a duplicate of dataset {prints.index(own) + 1}, so "
        "its episodes count more than once."
        for index, own in enumerate(prints)
        if prints.index(own) != index
    ]
