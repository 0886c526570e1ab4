"""The team behind a table's agent ids, which may be different ones at each site."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marl_offline.data.io.limits import check_agents
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.logs.teams import agent_names
from marl_offline.data.spaces import Array
from marl_offline.data.text import essence, listed, trimmed
from marl_offline.errors import InputError, unknown

Form = frozenset[int]  # columns


@dataclass
class Roster:
    agents: Array  # [row] places in the team
    labels: list[str]  # for messages
    names: list[str] | None  # unless the table only numbers its agents
    mapping: LogMapping  # whose `action_spaces` go by the team's names
    aliases: dict[str, str] = field(default_factory=dict)  # the agent that each logged id is


def find_roster(cells: Cells, ids: Array, found: list[Any], sites: Array) -> Roster:
    """`ids` and `sites` are each row's places among `found` and the sites."""
    labels, mapping = list(map(str, found)), cells.mapping
    if isinstance(declared := mapping.agents, list):
        if "agent" not in cells and len(declared) == 1:
            return Roster(ids, declared, declared, mapping)
        for label in sorted(set(labels) - set(declared)):
            raise unknown("agent", label, declared)
        for name in sorted(set(declared) - set(labels)):
            raise InputError(f"The mapping lists the agent '{name}', which has no rows.")
        places = np.array([declared.index(label) for label in labels])
        return Roster(places[ids], declared, declared, mapping)
    _refuse_slips(labels)
    roster = Roster(ids, labels, None if isinstance(found[0], int) else labels, mapping)
    if declared != len(labels) and (seats := _positions(cells, ids, labels, sites)) is not None:
        roster = _by_position(cells, ids, labels, seats)
    check_agents(len(roster.labels))
    if declared and declared != len(roster.labels):
        raise InputError(
            f"The mapping has {declared} agents, but the table has {len(roster.labels)}."
        )
    return roster


def _refuse_slips(labels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(essence(label), label)) != label:
            raise InputError(
                f"The agents '{other}' and '{label}' differ only in case or punctuation. Use one "
                "spelling, or list both under the mapping's 'agents'."
            )


def _positions(cells: Cells, ids: Array, labels: list[str], sites: Array) -> Array | None:
    """Each id's place in a smaller team, if ids that never meet at a site allow one."""
    stride = sites.max() + 1
    owners, places = np.divmod(np.unique(ids * stride + sites), stride)
    if np.bincount(places).max() == len(labels):
        return None
    sites_of = [own.tolist() for own in np.split(places, np.flatnonzero(np.diff(owners)) + 1)]
    kinds = _kinds(cells, ids, labels, sites_of)
    in_order = list(range(len(labels)))
    shared_first = sorted(in_order, key=lambda index: -len(sites_of[index]))
    best = min((_seated(order, sites_of, kinds) for order in (in_order, shared_first)), key=np.max)
    return best if best.max() + 1 < len(labels) else None


def _kinds(cells: Cells, ids: Array, labels: list[str], sites_of: list[list[int]]) -> list[Any]:
    """What ids must have in common to share a place: their action space and their columns."""
    seen = _sensors(_columns(cells, "observations", ids), sites_of)
    done = [frozenset[int]()] * len(labels)
    if not cells.mapping.has_choices:
        done = _columns(cells, "actions", ids)
    commonest = Counter(done).most_common(1)[0][0]  # for an id that never acts
    own, usual = cells.mapping.action_spaces or {}, cells.mapping.action_space
    return [
        (sensors, actions or commonest, repr(own.get(label, usual)))
        for sensors, actions, label in zip(seen, done, labels, strict=True)
    ]


def _columns(cells: Cells, field: str, ids: Array) -> list[Form]:
    """Those of a field's columns in which each id has any value."""
    used = np.stack([np.bincount(ids, ~np.isnan(own)) > 0 for own in cells.numbers(field).T], 1)
    return [frozenset(np.flatnonzero(own).tolist()) for own in used]


def _sensors(forms: list[Form], sites_of: list[list[int]]) -> list[Form]:
    """Each id's columns, with its dead sensors.

    Forms that share a column are two kinds of agent only where they usually stand side by side.
    """
    places: dict[Form, set[int]] = {}
    for form, own in zip(forms, sites_of, strict=True):
        places.setdefault(form, set()).update(own)
    kinds: dict[Form, set[int]] = {}  # by the widest form of each, with its sites
    kind_of: dict[Form, Form] = {}
    for form in sorted(places, key=lambda form: (-len(form), -len(places[form]), sorted(form))):
        alike = (
            kind
            for kind, sites in kinds.items()
            if (kind & form or not form) and 2 * len(sites & places[form]) <= len(sites)
        )
        kind_of[form] = min(alike, key=lambda kind: len(kind ^ form), default=form)
        kinds.setdefault(kind_of[form], set()).update(places[form])
    return [kind_of[form] for form in forms]


def _seated(order: list[int], sites_of: list[list[int]], kinds: list[Any]) -> Array:
    """Each id in turn takes the first place of its kind that is free at all its sites."""
    taken: dict[int, int] = {}  # by site, one bit for each place
    suited: dict[Any, int] = {}  # by kind, likewise
    places, count = np.zeros(len(order), int), 0
    for index in order:
        free = suited.get(kinds[index], 0)
        for site in sites_of[index]:
            free &= ~taken.get(site, 0)
        if not free:
            free, count = 1 << count, count + 1
            suited[kinds[index]] = suited.get(kinds[index], 0) | free
        bit = free & -free
        places[index] = bit.bit_length() - 1
        for site in sites_of[index]:
            taken[site] = taken.get(site, 0) | bit
    return places


def _by_position(cells: Cells, ids: Array, labels: list[str], places: Array) -> Roster:
    """A team of numbered agents, for which the logged ids are aliases."""
    names = agent_names(None, places.max() + 1)
    if any(own in names and own != names[at] for own, at in zip(labels, places, strict=True)):
        names = [f"place_{place}" for place in range(len(names))]  # no name may mean two agents
    aliases = {label: names[place] for label, place in zip(labels, places, strict=True)}
    spelled, rows = np.unique(cells.column("agent").astype(str).to_numpy(str), return_index=True)
    aliases |= {
        trimmed(s): names[places[ids[r]]] for s, r in zip(spelled.tolist(), rows, strict=True)
    }
    spaces = {aliases.get(n, n): own for n, own in (cells.mapping.action_spaces or {}).items()}
    examples = [f"{label} is {aliases[label]}" for label in labels]
    cells.notes.append(
        f"The {len(labels):,} agent ids differ between sites, so they form a team of "
        f"{len(names):,} by position: {listed(examples, 4)}. To keep them apart, set the "
        f"mapping's 'agents' to {len(labels)}."
    )
    mapping = cells.mapping.model_copy(update={"action_spaces": spaces})
    return Roster(places[ids], names, names, mapping, aliases)
