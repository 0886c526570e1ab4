"""Actions that a table gives by name, as the positions of those names among an agent's choices."""

import numpy as np

from marl_offline.data.logs.cells import EMPTY_WORDS
from marl_offline.data.logs.grid import Grid
from marl_offline.data.logs.mapping import choice_key
from marl_offline.data.logs.teams import agent_names
from marl_offline.data.spaces import Array
from marl_offline.data.text import listed
from marl_offline.errors import InputError


def action_numbers(grid: Grid, seen: Array) -> Array:
    """`[row, value]`, with NaN for missing cells. Rows that are not `seen` may hold any name."""
    cells, roster = grid.cells, grid.roster
    declared = roster.mapping.actions_of(agent_names(roster.names, len(roster.labels)))
    if not any(own.choices for own in declared):
        actions = cells.numbers("actions")
        return np.where(cells.mapping.is_missing(actions, actions=True), np.nan, actions)
    if len(cells.found["actions"]) > 1 or not all(own.choices for own in declared):
        raise InputError("'choices' needs one column of actions, and must be given for all agents.")
    codes, keys = cells.choices()
    codes[~seen] = -1
    empty = dict.fromkeys((*EMPTY_WORDS, *map(choice_key, cells.mapping.missing or ())), np.nan)
    actions = np.empty(len(cells))
    for own, rows in zip(declared, grid.rows_by_agent, strict=True):
        choices = own.choices or []
        places = empty | {choice_key(name): place for place, name in enumerate(choices)}
        actions[rows] = np.array([places.get(key, -1) for key in [*keys, ""]])[codes[rows]]
        for row in rows[actions[rows] < 0][:1]:
            name = str(cells.column("actions").iloc[row])
            raise InputError(
                f"At {cells.place(row)} ({grid.locate_row(row)}), the action {name!r:.60} is none "
                f"of its choices: {listed(choices, 20)}."
            )
    return actions[:, None]
