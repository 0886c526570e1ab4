"""Who observed, acted and was paid in each slot of a table's grid, and the team that they form."""

import numpy as np

from marl_offline.data.building.inference import observation_box, side_by_side
from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.grid import Grid
from marl_offline.data.logs.named_actions import action_numbers
from marl_offline.data.logs.rewards import earned
from marl_offline.data.logs.teams import declared_team
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.errors import InputError


class Slots:
    """`seen` is `[row]`, `final` and `steps` are `[slot]`, and the others `[slot, agent, ...]`."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.grid = grid = Grid(cells)
        self.seen = cells.flags("present") if "present" in cells else np.ones(len(cells), bool)
        observations, actions = cells.numbers("observations"), action_numbers(grid, self.seen)
        tried = self.seen & ~np.isnan(actions).all(1)
        action_columns = self._own_columns("actions", actions, tried)
        self.actions = self._packed(actions, action_columns)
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
        self.columns = self._own_columns("observations", observations, observed)
        boxes = [observation_box([len(own)], np.float32) for own in self.columns]
        roster = grid.roster
        self.team = declared_team(roster.names, boxes, [*map(len, action_columns)], roster.mapping)
        if roster.aliases:  # its names are placeholders
            self.team = Team(agents=self.team.agents, named=False)
        self.steps = np.cumsum(~self.final) - 1  # that each slot counts for

    def observations(self, field: str = "observations") -> Array:
        values = self.cells.numbers(field)
        if field != "observations" and values.shape != self.cells.numbers("observations").shape:
            raise InputError(f"'{field}' should have as many values as 'observations'.")
        return self._packed(values, self.columns)

    def notes(self, due: Array) -> list[str]:
        """About rows that are lost, idle or odd. `due` is where a step should have an agent's."""
        grid, notes = self.grid, []
        lone = [grid.locate_row(own[0]) for own in grid.rows_by_agent if len(own) == 1]
        if lone and len(lone) < len(self.team):
            notes.append(f"An agent has a single row, so its name may be a slip: {lone[0]}.")
        lost = ~grid.spread(np.ones_like(self.seen)) & due[self.steps] & ~self.final[:, None]
        if lost.any():
            slot, agent = np.argwhere(lost)[0]
            notes.append(
                f"{lost.sum():,} rows are lost or were never logged, so their agents are taken as "
                f"absent, first {grid.roster.labels[agent]} at {grid.locate(slot)}."
            )
        idle = self.seen & ~(self.acted | self.final[:, None])[grid.slots, grid.agents]
        if idle.any():
            notes.append(
                f"{idle.sum():,} rows have no action, so their agents are taken as absent, first "
                f"at {self.cells.place(idle.argmax())}."
            )
        return notes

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

    def _own_columns(self, field: str, values: Array, used: Array) -> list[Array]:
        """Each agent's columns. It has none of those that it always leaves empty."""
        columns = []
        for label, rows in zip(self.grid.roster.labels, self.grid.rows_by_agent, strict=True):
            columns.append(np.flatnonzero(~np.isnan(values[rows[used[rows]]]).all(0)))
            if not len(columns[-1]):
                raise InputError(f"The agent {label} has no {field}, or no row where it acts.")
        return columns

    def _packed(self, values: Array, columns: list[Array]) -> Array:
        dense = self.grid.spread(values)
        return side_by_side([dense[:, agent, own] for agent, own in enumerate(columns)])
