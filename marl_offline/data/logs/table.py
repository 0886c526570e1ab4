"""A user's own table, with one row for each episode, step and agent, in any order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from einops import rearrange

from marl_offline.data.building.endings import ONGOING, apply_time_limit
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset
from marl_offline.data.logs.arrays import Reading
from marl_offline.data.logs.attendance import Attendance
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.episodes import Episodes
from marl_offline.data.logs.figures import known, named_figures, true_figure, with_final
from marl_offline.data.logs.filling import Filler, Timeline
from marl_offline.data.logs.mapping import LogMapping, read_mapping
from marl_offline.data.logs.rewards import LoggedRewards, true_rewards
from marl_offline.data.logs.sheets import Sheet, frame_sheet
from marl_offline.data.logs.slots import Slots
from marl_offline.data.logs.teams import counted_from_zero, slot_masks
from marl_offline.data.spaces import Array
from marl_offline.data.transforms.holdouts import is_clock
from marl_offline.errors import InputError
from marl_offline.files import PathLike
from marl_offline.keywords import DataFrame


def from_table(
    frame: DataFrame,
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
    table = _Table(Slots(Cells(sheets, mapping)))
    kinds = " and ".join(sorted({sheet.kind for sheet in sheets}))
    log, origin = table.step_log(), mapping.origin(kinds) | about | table.names()
    log.notes = (*notes, *log.notes)
    try:
        data = assemble(log, origin, bool(options.clip_actions))
    except InputError as error:
        raise InputError(f"{error} Episodes and steps are counted from 0 here, in order.") from None
    return apply_time_limit(data, options.time_limit)


class _Table:
    """Lays a table's slots out as a log of steps, with nothing missing."""

    def __init__(self, slots: Slots) -> None:
        self.slots, self.cells, self.grid = slots, slots.cells, slots.grid
        self.episodes, self.filler = Episodes(slots), Filler(slots.cells.mapping)

    def step_log(self) -> StepLog:
        slots, cells, grid, kept = self.slots, self.cells, self.grid, ~self.slots.final
        ends, terminated = self.episodes.ends, self.episodes.terminated
        cells.notes += self.episodes.notes
        rows, holes = self._rows()
        log = StepLog(slots.team, ends, {name: values[kept] for name, values in rows.items()})
        log.steps["terminals"] = terminated
        labels = grid.keys.episodes[grid.rows][kept]
        places = (grid.sites[kept], labels) if "site" in cells else (labels,)
        attendance = Attendance(slots.acted[kept], terminated, ends, places)
        if slots.rewards is not None:
            logged = LoggedRewards(
                cells.title("rewards"),
                slots.rewards[kept],
                slots.watched[kept],
                cells.mapping.shared_rewards,
                grid.lost[kept],
            )
            log.steps["rewards"] = true_rewards(logged, attendance, self.filler)
        self._add_figures(log, attendance)
        self._add_finals(log, rows, holes)
        log.times = grid.times[kept]
        log.sites = grid.sites[kept] if self._has_sites else None
        log.notes = (*cells.notes, *slots.notes(attendance.due))
        self.filler.annotate(log)
        return log

    @property
    def _has_sites(self) -> bool:
        return "episode" in self.cells or "site" in self.cells or len(self.grid.site_names) > 1

    def _timeline(self) -> Timeline:
        grid, steps, last = self.grid, self.slots.steps, self.episodes.ends != ONGOING
        episodes, times = np.cumsum(last) - last, grid.times[~self.slots.final]
        if not is_clock(times[np.roll(last, 1)], self.cells.mapping.period):
            times = episodes
        runs = np.cumsum(np.roll(self.episodes.stops & ~grid.gaps, 1))
        return Timeline(steps, runs, times[steps], times[last][episodes][steps])

    def _rows(self) -> tuple[dict[str, Array], dict[str, Array]]:
        """The fields of every slot without missing cells, and where those were."""
        slots, cells, grid, carry = self.slots, self.cells, self.grid, self.filler.carry
        rows = {
            "observations": slots.observations(),
            "actions": counted_from_zero(slots.team, slots.actions),
            "present": slots.present,
        }
        titles, timeline = cells.titles("observations"), self._timeline()
        names = [[titles[column] for column in own] for own in slots.columns]
        holes = {"observations": carry(rows["observations"], slots.present, names, timeline)}
        if "state" in cells:
            rows["state"] = grid.shared("state", cells.numbers("state"))
            anyone, names = slots.present.any(1, keepdims=True), [cells.titles("state")]
            holes["state"] = carry(rows["state"][:, None], anyone, names, timeline)
        if "legal" in cells:
            legal = grid.spread(cells.flag_numbers("legal", slots.seen))
            masks = list(rearrange(legal, "step agent slot -> agent step slot"))
            acting = slots.present, slots.acted
            rows["legal"] = slot_masks(slots.team, masks, *acting, slots.steps, self.filler)
        return rows, holes

    def _add_figures(self, log: StepLog, attendance: Attendance) -> None:
        slots, cells, grid, final = self.slots, self.cells, self.grid, self.slots.final
        for name, index, rule in named_figures(cells.mapping, cells.header):
            if (column := cells.parsed(index)).shape[1] != 1:
                raise InputError(f"The figure '{name}' should hold one value in each row.")
            own = known(np.where(slots.seen, column[:, 0], np.nan), cells.mapping)
            dense = grid.spread(own, np.nan)
            values, last = dense[~final], slots.steps[final]
            values[last] = with_final(values[last], dense[final], rule)
            logged = LoggedRewards(name, values, slots.watched[~final], False, grid.lost[~final])
            log.figures[name] = true_figure(logged, rule, attendance, self.filler)

    def _add_finals(self, log: StepLog, rows: dict[str, Array], holes: dict[str, Array]) -> None:
        """Final observations come from the slots after the ends, or else from the successors."""
        cells, final, last = self.cells, self.slots.final, log.ends != ONGOING
        ending = np.flatnonzero(~final)[last]
        known = ~self.episodes.stops[ending]  # the next slot holds the final observation
        if final.any() or (known.any() and "next_observations" not in cells):
            after = np.minimum(ending + 1, len(final) - 1)
            log.finals = {name: values[after] for name, values in rows.items()}
            log.finals["present"] &= known[:, None]
            if "next_observations" in cells:
                cells.notes.append("The table has final rows, so 'next_observations' is not used.")
        elif "next_observations" in cells:
            log.successors["observations"] = self.slots.observations("next_observations")
            if "next_state" in cells:
                log.successors["state"] = self.grid.shared(
                    "next_state", cells.numbers("next_state")
                )
            self.filler.successors(log, holes, last)

    def names(self) -> dict[str, Any]:
        """What the table calls its columns, choices, agents and sites, for whoever uses them."""
        team, roster = self.slots.team, self.grid.roster
        names = self.cells.names("observations")
        declared = zip(team.names, roster.mapping.actions_of(team.names), strict=True)
        optional = {"aliases": roster.aliases, "site_names": self._has_sites * self.grid.site_names}
        return {
            "columns": {
                agent: [names[column] for column in own]
                for agent, own in zip(team.names, self.slots.columns, strict=True)
                if names
            },
            "choices": {agent: own.choices for agent, own in declared if own.choices},
        } | {key: value for key, value in optional.items() if value}
