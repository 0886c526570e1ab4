"""Logged steps as numbered states and actions, and the model that they imply."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_offline.data.dataset import Dataset
from marl_offline.errors import InputError
from marl_offline.tabular.model import (
    Model,
    joint_numbers,
    require_discount,
    require_team_of,
    table_shape,
)


@dataclass(frozen=True)
class Experience:
    """`[step]` tensors, with episodes back to back."""

    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    terminal: Tensor
    goes_on: Tensor  # the following step is of the same episode
    shape: tuple[int, int]  # of the tables
    discount: float

    @classmethod
    def of(cls, data: Dataset, task: Any, discount: float) -> Experience:
        """A dataset of a finite task. A last step whose successor is lost is left out."""
        shape, seen = table_shape(task), data.present.any(1)
        require_discount(discount)
        require_team_of(task, data.team, "data")
        numbers = {view.tobytes(): state for state, view in enumerate(task.observations)}
        states = np.array([numbers.get(view.tobytes(), -1) for view in data.observations])
        if len(strange := np.flatnonzero(seen & (states < 0))):
            raise InputError(f"The observations of {data.locate(strange[0])} are not the task's.")
        terminal = data.terminals.min(1)
        usable = data.is_step & (terminal | np.roll(seen, -1))
        rows = np.flatnonzero(usable)
        return cls(
            states=torch.from_numpy(states[rows]),
            actions=joint_numbers(data.actions[rows], task),
            rewards=torch.from_numpy(data.rewards[rows].mean(1, dtype=float)),
            next_states=torch.from_numpy(states[rows + 1].clip(0)),
            terminal=torch.from_numpy(terminal[rows]),
            goes_on=torch.from_numpy(usable[rows + 1]),
            shape=shape,
            discount=discount,
        )

    @cached_property
    def discounts(self) -> Tensor:
        """`[step]`: γ, or 0 after a terminal step."""
        return self.discount * (~self.terminal).double()

    @cached_property
    def counts(self) -> Tensor:
        return self.totals(torch.ones_like(self.rewards))

    @cached_property
    def behaviour(self) -> Tensor:
        """The logged frequencies of actions. A state that nobody acted in has a row of 0."""
        return self.counts / self.counts.sum(1, keepdim=True).clamp(min=1)

    def totals(self, values: Tensor) -> Tensor:
        """The sums of `[step]` values for each state and action."""
        pairs = self.states * self.shape[1] + self.actions
        return pairs.bincount(values, self.shape[0] * self.shape[1]).view(self.shape)

    def means(self, values: Tensor, unlogged: float, used: Tensor | None = None) -> Tensor:
        """The means of `[step]` values over the `used` steps, or `unlogged` if there is none."""
        counts = self.counts if used is None else self.totals(used.double())
        sums = self.totals(values if used is None else values * used)
        return torch.where(counts > 0, sums / counts, unlogged)

    def implied_model(self, unlogged: float = 0) -> Model:
        """The model of logged frequencies. An unlogged action pays `unlogged` and is terminal."""
        moves = self.rewards.new_zeros(*self.shape, self.shape[0])
        places = (self.states, self.actions, self.next_states)
        moves.index_put_(places, (~self.terminal).double(), accumulate=True)
        firsts = self.states[~self.goes_on.roll(1)]
        return Model(
            moves / self.counts.clamp(min=1)[..., None],
            self.means(self.rewards, unlogged),
            firsts.bincount(minlength=self.shape[0]).double() / len(firsts),
            self.discount,
        )
