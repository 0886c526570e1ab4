"""Actions that a table gives by name, as the positions of those names among an agent's choices."""

import numpy as np

from marl_offline.data.logs.cells import WORDS, Cells
from marl_offline.data.logs.grid import Grid
from marl_offline.data.logs.mapping import choice_key
from marl_offline.data.logs.teams import agent_names
from marl_offline.data.spaces import Array
from marl_offline.data.text import listed
from marl_offline.errors import InputError

EMPTY = {word: np.nan for word, value in WORDS.items() if value == "nan"} | {"nan": np.nan}


def action_numbers(cells: Cells, grid: Grid, seen: Array) -> Array:
    """`[row, value]`, with NaN for empty cells. Rows that are not `seen` may hold any name."""
    declared = cells.mapping.actions_of(agent_names(grid.names, len(grid.labels)))
    if not any(own.choices for own in declared):
        return cells.numbers("actions")
    if len(cells.found["actions"]) > 1 or not all(own.choices for own in declared):
        raise InputError("'choices' needs one column of actions, and must be given for all agents.")
    codes, distinct = cells.pandas.factorize(cells.column("actions").astype(str))
    keys = [choice_key(name) for name in [*distinct, ""]]
    codes[cells.column("actions").isna().to_numpy() | ~seen] = -1
    actions = np.empty(len(cells))
    for own, rows in zip(declared, grid.rows_by_agent, strict=True):
        choices = own.choices or []
        places = EMPTY | {choice_key(name): place for place, name in enumerate(choices)}
        actions[rows] = np.array([places.get(key, -1) for key in keys])[codes[rows]]
        for row in rows[actions[rows] < 0][:1]:
            raise InputError(
                f"At {cells.place(row)} ({grid.locate_row(row)}), the action "
                f"{distinct[codes[row]]!r:.60} is none of its choices: {listed(choices, 20)}."
            )
    return actions[:, None]
