"""A user's own table, with one row for each episode, step and agent, in any order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.endings import ONGOING, apply_time_limit, closed_ends
from marl_offline.data.inference import observation_box, side_by_side
from marl_offline.data.logs.arrays import checked_limit
from marl_offline.data.logs.boundaries import log_ends
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.clock import SET_PERIOD
from marl_offline.data.logs.grid import Grid
from marl_offline.data.logs.mapping import LogMapping, read_mapping
from marl_offline.data.logs.named_actions import action_numbers
from marl_offline.data.logs.teams import counted_from_zero, declared_team, slot_masks
from marl_offline.data.spaces import Array
from marl_offline.data.steps import StepLog, assemble
from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.files import PathLike


def from_table(
    frame: Any, mapping: LogMapping | PathLike | Mapping[str, Any], *, time_limit: int | None = None
) -> Dataset:
    """A dataset from a pandas DataFrame. `mapping` is a YAML file, or its settings."""
    if not hasattr(frame, "iloc"):
        raise InputError("from_table takes a pandas DataFrame. For a file, use load_dataset.")
    cells = Cells(flat_frame(frame), read_mapping(mapping))
    data = table_dataset(cells, cells.mapping.origin("DataFrame"))
    return apply_time_limit(data, checked_limit(time_limit))


def flat_frame(frame: Any) -> Any:
    """Named index levels become columns, and rows are numbered from 0."""
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    return (frame.reset_index(levels) if levels else frame).reset_index(drop=True)


def table_dataset(cells: Cells, origin: dict[str, Any]) -> Dataset:
    grid = Grid(cells)
    seen = cells.flags("present")[:, 0] if "present" in cells else np.ones(len(cells), bool)
    observations, actions = cells.numbers("observations"), action_numbers(cells, grid, seen)
    rewards = cells.numbers("rewards")[:, 0] if "rewards" in cells else np.zeros(len(cells))
    acted = seen & ~np.isnan(actions).all(1)
    cells.refuse(seen & ~acted & (np.nan_to_num(rewards) != 0), "actions", "is empty")
    cells.refuse(acted & ~np.isfinite(rewards), "rewards", "is empty, NaN or infinite")

    # A last step at which nobody acts holds the final observation.
    present = grid.spread(acted)
    final = grid.last & ~present.any(1)
    if (final & grid.first).any():
        raise InputError(f"There is no action at {grid.locate((final & grid.first).argmax())}.")
    in_final = final[grid.slots]
    observed = acted | (seen & in_final & ~np.isnan(observations).all(1))
    seen_columns = _own_columns(cells, grid, "observations", observations, observed)
    action_columns = _own_columns(cells, grid, "actions", actions, acted)
    boxes = [observation_box([len(columns)], np.float32) for columns in seen_columns]
    team = declared_team(grid.names, boxes, list(map(len, action_columns)), cells.mapping)

    rows = {
        "observations": _packed(grid, observations, seen_columns),
        "actions": counted_from_zero(team, _packed(grid, actions, action_columns)),
        "present": grid.spread(observed),
    } | _optional(cells, grid, team)
    if "rewards" in cells:
        rows["rewards"] = _rewards(cells, grid, rewards)
    flags = {}
    for name in filter(cells.__contains__, ("terminated", "truncated")):
        flag = grid.spread(cells.flags(name)[:, 0])
        flag[np.roll(final, -1)] |= flag[final]  # a flag beside the final observation
        flags[name] = flag[~final]
    if cells.mapping.episode_steps:  # so that a shorter rest is unfinished
        flags.setdefault("truncated", np.zeros_like(present[~final]))
    last = (grid.last | np.roll(final, -1))[~final]
    ends, notes = log_ends(flags.get("terminated"), flags.get("truncated"), present[~final], last)
    if (gaps := grid.gaps[~final] & ~last).any():
        ends[gaps] = Ending.CUT
        notes.append(
            f"Steps are missing in {gaps.sum():,} places, first after "
            f"{grid.locate(np.flatnonzero(~final)[gaps.argmax()])}. Each gap ends an episode, "
            "which counts as unfinished."
        )
        if not cells.mapping.period and gaps.mean() > 0.5:
            notes[-1] += f" If the steps are times, {SET_PERIOD}."
    if cells.mapping.episode_steps:
        ends = _in_pieces(ends, cells.mapping.episode_steps)
    log = StepLog(team, ends, {name: values[~final] for name, values in rows.items()})
    log.steps["terminals"] = flags.get("terminated")
    if idle := int((seen & ~acted & ~in_final).sum()):
        notes.append(f"{idle:,} rows have no action, so their agents are taken as absent.")
    lone = [grid.locate_row(own[0]) for own in grid.rows_by_agent if len(own) == 1]
    if lone and len(lone) < len(team):
        notes.append(f"An agent has a single row, so its name may be a slip: {lone[0]}.")
    ending = np.flatnonzero(~final)[ends != ONGOING]
    known = ~(grid.last | grid.gaps)[ending]  # the next slot holds the final observation
    if final.any() or (known.any() and "next_observations" not in cells):
        after = np.minimum(ending + 1, len(final) - 1)
        log.finals = {name: values[after] for name, values in rows.items()}
        log.finals["present"] &= known[:, None]
        if "next_observations" in cells:
            notes.append("The table has final rows, so 'next_observations' is not used.")
    elif "next_observations" in cells:
        following = cells.numbers("next_observations")
        if following.shape != observations.shape:
            raise InputError("'next_observations' should have as many values as 'observations'.")
        log.successors["observations"] = _packed(grid, following, seen_columns)
        if "next_state" in cells:
            log.successors["state"] = grid.shared("next_state", cells.numbers("next_state"))
    log.notes = (*cells.notes, *notes)
    names = _logged_names(cells, team, seen_columns, observations.shape[1])
    log.times = grid.times[~final]
    if "site" in cells or "episode" in cells:
        log.sites, names["site_names"] = grid.sites[~final], grid.site_names
    try:
        return assemble(log, origin | names)
    except InputError as error:
        raise InputError(f"{error} Episodes and steps are counted from 0 here, in order.") from None


def _in_pieces(ends: Array, steps: int) -> Array:
    """Time out after every `steps` steps, also where an episode is cut at that very step."""
    ends = closed_ends(ends, steps)
    last = np.flatnonzero(ends != ONGOING)
    ends[last[(np.diff(last, prepend=-1) == steps) & (ends[last] == Ending.CUT)]] = Ending.TIMEOUT
    return ends


def _logged_names(cells: Cells, team: Team, columns: list[Array], width: int) -> dict[str, Any]:
    """What the table calls each agent's observations and choices, for whoever runs a policy."""
    names = cells.names("observations", width)
    declared = zip(team.names, cells.mapping.actions_of(team.names), strict=True)
    return {
        "columns": {
            agent: [names[column] for column in own]
            for agent, own in zip(team.names, columns, strict=True)
            if names
        },
        "choices": {agent: own.choices for agent, own in declared if own.choices},
    }


def _own_columns(cells: Cells, grid: Grid, field: str, values: Array, used: Array) -> list[Array]:
    """Each agent's columns. It has none of those that it always leaves empty."""
    columns = []
    for rows in grid.rows_by_agent:
        rows = rows[used[rows]]
        empty = np.isnan(values[rows])
        own = np.flatnonzero(~empty.all(0))
        if not len(own):
            raise InputError(f"An agent has no {field}, or there is no row where it acts.")
        if (holes := ~np.isfinite(values[rows][:, own])).any():
            row, column = np.argwhere(holes)[0]
            names = cells.names(field, values.shape[1])
            name = names[own[column]] if names else field
            raise InputError(
                f"At {cells.place(rows[row])} ({grid.locate_row(rows[row])}), '{name}' is empty, "
                "NaN or infinite. Fill it in, or delete the row to make the agent absent there."
            )
        columns.append(own)
    return columns


def _packed(grid: Grid, values: Array, columns: list[Array]) -> Array:
    dense = grid.spread(values)
    return side_by_side([dense[:, agent, own] for agent, own in enumerate(columns)])


def _rewards(cells: Cells, grid: Grid, rewards: Array) -> Array:
    if cells.mapping.shared_rewards:
        shared = grid.shared("rewards", rewards[:, None])
        return np.where(np.isnan(shared), 0, shared)
    return grid.spread(np.where(np.isnan(rewards), 0, rewards))


def _optional(cells: Cells, grid: Grid, team: Team) -> dict[str, Array]:
    rows = {}
    if "legal" in cells:
        rows["legal"] = slot_masks(team, list(grid.spread(cells.flags("legal")).swapaxes(0, 1)))
    if "state" in cells:
        rows["state"] = grid.shared("state", cells.numbers("state"))
    return rows
