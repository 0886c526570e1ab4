"""Where each row of a table belongs: a slot for its episode and step, and an agent."""

import re
import unicodedata

import numpy as np

from marl_offline.data.limits import allocate, check_agents
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.clock import step_numbers
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError, unknown


class Grid:
    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        episodes, self.episode_labels = cells.labels("episode")
        steps, times = step_numbers(cells, episodes)
        self.agents, self.names, self.labels = _agents(cells)

        order = np.lexsort((self.agents, steps, episodes))
        new = np.append(True, (np.diff(episodes[order]) != 0) | (np.diff(steps[order]) != 0))
        self.slots = np.empty(len(order), int)
        self.slots[order] = np.cumsum(new) - 1
        self.episodes, self.steps = episodes[order[new]], steps[order[new]].astype(int)
        self.times = times[order[new]]
        sites, names = cells.labels("site") if "site" in cells else (episodes, self.episode_labels)
        self.sites, self.site_names = sites[order[new]], list(map(str, names))
        self.step_labels = (
            cells.column("step").array[order[new]] if cells.mapping.period else self.steps
        )
        if (repeated := ~new[1:] & (np.diff(self.agents[order]) == 0)).any():
            one, other = order[repeated.argmax() :][:2]
            unset = [
                f" The mapping's '{f}' is not set." for f in ("episode", "agent") if f not in cells
            ]
            if cells.mapping.period:
                unset.append(" Rows that follow within half a 'period' are one step.")
            raise InputError(
                f"Both {cells.place(one)} and {cells.place(other)} are for "
                f"{self.locate_row(one)}.{''.join(unset)}"
            )
        self.last = np.append(np.diff(self.episodes) != 0, True)
        self.first = np.roll(self.last, 1)
        # Steps may be counted in any fixed stride, such as frames.
        strides = np.where(self.last, 0, np.diff(self.steps, append=0))
        self.gaps = strides > np.gcd.reduce(strides)
        counts = np.bincount(self.agents, minlength=len(self.labels))
        self.rows_by_agent = np.split(np.argsort(self.agents, kind="stable"), counts.cumsum()[:-1])

    def locate(self, slot: int | np.integer) -> str:
        return f"episode {self.episode_labels[self.episodes[slot]]}, step {self.step_labels[slot]}"

    def locate_row(self, row: int) -> str:
        return f"{self.locate(self.slots[row])}, agent {self.labels[self.agents[row]]}"

    def spread(self, values: Array) -> Array:
        """`[slot, agent, ...]` from `[row, ...]`, with zeros where there is no row."""
        dense = allocate((len(self.steps), len(self.labels), *values.shape[1:]), values.dtype)
        dense[self.slots, self.agents] = values
        return dense

    def shared(self, field: str, values: Array) -> Array:
        """`[slot, value]` of what belongs to the team, from whichever rows of a step give it."""
        given = ~np.isnan(values).all(1)
        joint = np.full((len(self.steps), values.shape[1]), np.nan)
        joint[self.slots[given]] = values[given]
        same = np.isclose(joint[self.slots], values, equal_nan=True).all(1)
        self.cells.refuse(given & ~same, field, "differs from another agent's at the same step")
        return joint


def _essence(name: str) -> str:
    return re.sub(r"\W+$", "", unicodedata.normalize("NFKC", name).casefold())


def _agents(cells: Cells) -> tuple[Array, list[str] | None, list[str]]:
    """Each row's agent, the agents' names unless they are only numbered, and their labels."""
    codes, found = cells.labels("agent")
    check_agents(len(found))
    labels, declared = list(map(str, found)), cells.mapping.agents
    if isinstance(declared, list):
        if "agent" not in cells and len(declared) == 1:
            return codes, declared, declared
        for label in sorted(set(labels) - set(declared)):
            raise unknown("agent", label, declared)
        for name in sorted(set(declared) - set(labels)):
            raise InputError(f"The mapping lists the agent '{name}', which has no rows.")
        return np.array([declared.index(label) for label in labels])[codes], declared, declared
    if declared and declared != len(labels):
        raise InputError(f"The mapping has {declared} agents, but the table has {len(labels)}.")
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(_essence(label), label)) != label:
            raise InputError(
                f"The agents '{other}' and '{label}' differ only in case or punctuation. Use one "
                "spelling, or list both under the mapping's 'agents'."
            )
    return codes, None if isinstance(found[0], int) else labels, labels
