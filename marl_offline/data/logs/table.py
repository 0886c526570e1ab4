"""A user's own table, with one row for each episode, step and agent, in any order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marl_offline.data.building.endings import ONGOING, apply_time_limit, closed_ends
from marl_offline.data.building.inference import observation_box, side_by_side
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.logs.arrays import Reading
from marl_offline.data.logs.boundaries import log_ends
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.clock import SET_PERIOD
from marl_offline.data.logs.filling import Filler
from marl_offline.data.logs.grid import Grid
from marl_offline.data.logs.mapping import LogMapping, read_mapping
from marl_offline.data.logs.named_actions import action_numbers
from marl_offline.data.logs.rewards import LoggedRewards, earned, true_rewards
from marl_offline.data.logs.sheets import Sheet, frame_sheet
from marl_offline.data.logs.teams import counted_from_zero, declared_team, slot_masks
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.files import PathLike


def from_table(
    frame: Any,
    mapping: LogMapping | PathLike | Mapping[str, Any],
    *,
    time_limit: int | None = None,
    clip_actions: bool = False,
) -> Dataset:
    """A dataset from a pandas DataFrame. `mapping` is a YAML file, or its settings."""
    if not hasattr(frame, "iloc"):
        raise InputError("from_table takes a pandas DataFrame. For a file, use load_dataset.")
    options = Reading.parse({"time_limit": time_limit, "clip_actions": clip_actions})
    return table_dataset([frame_sheet(frame)], read_mapping(mapping), options, {})


def table_dataset(
    sheets: Sequence[Sheet],
    mapping: LogMapping,
    options: Reading,
    about: dict[str, Any],
    notes: Sequence[str] = (),
) -> Dataset:
    """One log from all the sheets. `about` is added to its origin."""
    table = _Table(Cells(sheets, mapping))
    kinds = " and ".join(sorted({sheet.kind for sheet in sheets}))
    log, origin = table.step_log(), mapping.origin(kinds) | about | table.names()
    log.notes = (*notes, *log.notes)
    try:
        data = assemble(log, origin, bool(options.clip_actions))
    except InputError as error:
        raise InputError(f"{error} Episodes and steps are counted from 0 here, in order.") from None
    return apply_time_limit(data, options.time_limit)


class _Table:
    """Who observed and who acted in each slot of the grid, and the log that follows from it."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.filler = cells, Filler(cells.mapping)
        self.grid = grid = Grid(cells)
        self.seen = cells.flags("present") if "present" in cells else np.ones(len(cells), bool)
        observations, actions = cells.numbers("observations"), action_numbers(grid, self.seen)
        tried = self.seen & ~np.isnan(actions).all(1)
        action_columns = _own_columns(grid, "actions", actions, tried)
        self.actions = _packed(grid, actions, action_columns)
        self.acted = grid.spread(tried) & ~np.isnan(self.actions).any(2)
        looked = self.seen & ~cells.mapping.is_missing(observations).all(1)
        self.watched = grid.spread(looked) & ~self.acted
        self.rewards = self._reward_cells() if "rewards" in cells else None

        # A last step at which nobody acts holds the final observation.
        self.final = grid.last & ~grid.spread(tried).any(1) & ~self._paid_without_action()
        if (lone := self.final & grid.first).any():
            raise InputError(f"There is no action at {grid.locate(lone.argmax())}.")
        self.present = self.acted | (self.watched & self.final[:, None])
        observed = self.present[grid.slots, grid.agents]
        self.columns = _own_columns(grid, "observations", observations, observed)
        boxes = [observation_box([len(own)], np.float32) for own in self.columns]
        roster = grid.roster
        self.team = declared_team(roster.names, boxes, [*map(len, action_columns)], roster.mapping)
        if roster.aliases:  # its names are placeholders
            self.team = Team(agents=self.team.agents, named=False)
        self.steps = np.cumsum(~self.final) - 1  # that each slot counts for

    def _reward_cells(self) -> Array:
        values = np.where(self.seen[:, None], self.cells.numbers("rewards"), np.nan)
        if self.cells.mapping.shared_rewards:
            return np.broadcast_to(self.grid.shared("rewards", values), self.acted.shape)
        return self.grid.spread(values[:, 0], np.nan)

    def _paid_without_action(self) -> Array:
        """The slots whose actions are all lost, although a reward shows that they took place."""
        grid, rewards = self.grid, self.rewards
        if rewards is None:
            return np.zeros_like(grid.last)
        given = ~self.cells.mapping.is_missing(rewards) & (rewards != 0)
        paid = earned(rewards, given, self.acted, self.watched).max(1) & ~self.acted.any(1)
        if (paid & grid.last).sum() > max(grid.last.sum(), paid.sum()) / 2:
            self.cells.refuse(
                (paid & grid.last)[grid.slots],
                "actions",
                "is empty beside a reward, as at the end of most episodes. A reward belongs in "
                "the row of the action that earned it",
            )
        return paid

    def step_log(self) -> StepLog:
        cells, grid, kept = self.cells, self.grid, ~self.final
        flags = self._flags()
        ends, stops = self._ends(flags)
        rows, holes = self._rows(runs=np.cumsum(np.roll(stops & ~grid.gaps, 1)))
        log = StepLog(self.team, ends, {name: values[kept] for name, values in rows.items()})
        log.steps["terminals"] = flags.get("terminated")
        if self.rewards is not None:
            logged = LoggedRewards(
                cells.title("rewards"),
                self.rewards[kept],
                self.acted[kept],
                self.watched[kept],
                flags.get("terminated"),
                cells.mapping.shared_rewards,
                grid.lost[kept],
            )
            log.steps["rewards"] = true_rewards(logged, ends, self.filler)
        ending = np.flatnonzero(kept)[ends != ONGOING]
        known = ~stops[ending]  # the next slot holds the final observation
        if self.final.any() or (known.any() and "next_observations" not in cells):
            after = np.minimum(ending + 1, len(kept) - 1)
            log.finals = {name: values[after] for name, values in rows.items()}
            log.finals["present"] &= known[:, None]
            if "next_observations" in cells:
                cells.notes.append("The table has final rows, so 'next_observations' is not used.")
        elif "next_observations" in cells:
            self._add_successors(log, holes)
        log.times = grid.times[kept]
        log.sites = grid.sites[kept] if self._has_sites else None
        log.notes = (*cells.notes, *self._absence_notes())
        self.filler.annotate(log)
        return log

    @property
    def _has_sites(self) -> bool:
        return "episode" in self.cells or "site" in self.cells or len(self.grid.site_names) > 1

    def _flags(self) -> dict[str, Array]:
        """`[step, agent]` end flags."""
        flags = {}
        for name in filter(self.cells.__contains__, ("terminated", "truncated")):
            flag = self.grid.spread(self.cells.flags(name, self.seen))
            flag[np.roll(self.final, -1)] |= flag[self.final]  # beside the final observation
            flags[name] = flag[~self.final]
        if self.cells.mapping.episode_steps:  # so that a shorter rest is unfinished
            flags.setdefault("truncated", np.zeros_like(self.acted[~self.final]))
        return flags

    def _ends(self, flags: dict[str, Array]) -> tuple[Array, Array]:
        """`[step]` ends, and the slots that the next slot does not go on from."""
        grid, mapping, kept = self.grid, self.cells.mapping, ~self.final
        flagged = flags.get("terminated"), flags.get("truncated")
        playing = (self.acted | (self.watched & ~self.acted.any(1, keepdims=True)))[kept]
        reset = np.zeros_like(kept)  # a flag and then a pause
        reset[kept] = (grid.gaps | grid.closures)[kept] & (
            log_ends(*flagged, playing, None)[0] != ONGOING
        )
        last = grid.last | np.roll(self.final, -1) | reset
        ends, notes = log_ends(*flagged, playing, last[kept])
        ends[(grid.gaps & ~last)[kept]] = Ending.CUT
        self.cells.notes += [*notes, *self._pause_notes(~last)]
        if mapping.episode_steps:
            ends = _in_pieces(ends, mapping.episode_steps)
        return ends, grid.last | grid.gaps | reset

    def _pause_notes(self, going: Array) -> list[str]:
        grid, notes = self.grid, []
        if (gaps := grid.gaps & going).any():
            notes.append(
                f"Steps are missing in {gaps.sum():,} places, first after "
                f"{grid.locate(gaps.argmax())}. Each gap ends an episode, which counts as "
                "unfinished."
            )
            if self.cells.mapping.period:
                notes[-1] += " If these are closed times, set the mapping's 'longest_closure'."
            elif gaps.mean() > 0.5:
                notes[-1] += f" If the steps are times, {SET_PERIOD}."
        if (closed := grid.closures & going).any():
            notes.append(
                f"{closed.sum():,} pauses are taken as closed times, which episodes run through, "
                f"first after {grid.locate(closed.argmax())}."
            )
        if grid.lost.any():
            notes.append(
                f"{grid.lost.sum():,} single steps are lost, first after "
                f"{grid.locate(grid.lost.argmax())}. Each counts with its episode's mean reward, "
                "and nothing is learned from it."
            )
        return notes

    def _rows(self, runs: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        """The fields of every slot without missing cells, and where those were."""
        cells, grid, carry = self.cells, self.grid, self.filler.carry
        observations = cells.numbers("observations")
        rows = {
            "observations": _packed(grid, observations, self.columns),
            "actions": counted_from_zero(self.team, self.actions),
            "present": self.present,
        }
        titles = cells.titles("observations")
        names = [[titles[column] for column in own] for own in self.columns]
        holes = {"observations": carry(rows["observations"], self.present, names, runs, self.steps)}
        if "state" in cells:
            rows["state"] = grid.shared("state", cells.numbers("state"))
            anyone, names = self.present.any(1, keepdims=True), [cells.titles("state")]
            holes["state"] = carry(rows["state"][:, None], anyone, names, runs, self.steps)
        if "legal" in cells:
            masks = list(grid.spread(cells.flag_numbers("legal", self.seen)).swapaxes(0, 1))
            acting = self.present, self.acted
            rows["legal"] = slot_masks(self.team, masks, *acting, self.steps, self.filler)
        return rows, holes

    def _add_successors(self, log: StepLog, holes: dict[str, Array]) -> None:
        cells, grid, last = self.cells, self.grid, log.ends != ONGOING
        following = cells.numbers("next_observations")
        if following.shape != cells.numbers("observations").shape:
            raise InputError("'next_observations' should have as many values as 'observations'.")
        log.successors["observations"] = _packed(grid, following, self.columns)
        if "next_state" in cells:
            log.successors["state"] = grid.shared("next_state", cells.numbers("next_state"))
        self.filler.successors(log, holes, last)

    def _absence_notes(self) -> list[str]:
        grid, notes = self.grid, []
        idle = self.seen & ~(self.acted | self.final[:, None])[grid.slots, grid.agents]
        if idle.any():
            notes.append(
                f"{idle.sum():,} rows have no action, so their agents are taken as absent, first "
                f"at {self.cells.place(idle.argmax())}."
            )
        lone = [grid.locate_row(own[0]) for own in grid.rows_by_agent if len(own) == 1]
        if lone and len(lone) < len(self.team):
            notes.append(f"An agent has a single row, so its name may be a slip: {lone[0]}.")
        return notes

    def names(self) -> dict[str, Any]:
        """What the table calls its columns, choices, agents and sites, for whoever uses them."""
        team, roster = self.team, self.grid.roster
        names = self.cells.names("observations")
        declared = zip(team.names, roster.mapping.actions_of(team.names), strict=True)
        optional = {"aliases": roster.aliases, "site_names": self._has_sites * self.grid.site_names}
        return {
            "columns": {
                agent: [names[column] for column in own]
                for agent, own in zip(team.names, self.columns, strict=True)
                if names
            },
            "choices": {agent: own.choices for agent, own in declared if own.choices},
        } | {key: value for key, value in optional.items() if value}


def _in_pieces(ends: Array, steps: int) -> Array:
    """Time out after every `steps` steps, also where an episode is cut at that very step."""
    ends = closed_ends(ends, steps)
    last = np.flatnonzero(ends != ONGOING)
    ends[last[(np.diff(last, prepend=-1) == steps) & (ends[last] == Ending.CUT)]] = Ending.TIMEOUT
    return ends


def _own_columns(grid: Grid, field: str, values: Array, used: Array) -> list[Array]:
    """Each agent's columns. It has none of those that it always leaves empty."""
    columns = []
    for label, rows in zip(grid.roster.labels, grid.rows_by_agent, strict=True):
        columns.append(np.flatnonzero(~np.isnan(values[rows[used[rows]]]).all(0)))
        if not len(columns[-1]):
            raise InputError(f"The agent {label} has no {field}, or no row where it acts.")
    return columns


def _packed(grid: Grid, values: Array, columns: list[Array]) -> Array:
    dense = grid.spread(values)
    return side_by_side([dense[:, agent, own] for agent, own in enumerate(columns)])
