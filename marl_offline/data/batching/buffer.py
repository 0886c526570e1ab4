"""Logged episodes and new ones in one table, which never moves, so that engines can replay it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from marl_offline.data.batching.batch import Batch
from marl_offline.data.batching.sampling import Focus, Sampler, Windows, derived_arrays
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.dataset import EPISODE_FIELDS, ROW_FIELDS, Dataset
from marl_offline.data.io.limits import allocate
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError

DEFAULT_ROWS = 1_000_000
DEFAULT_BYTES = 2 << 30
FREED = 0.1  # of the room, when it is full, so that rows are seldom moved


def _row_arrays(data: Dataset) -> dict[str, Array]:
    arrays = {name: array for name, array in data.arrays().items() if name in ROW_FIELDS}
    return arrays | derived_arrays(data)


class Buffer(Sampler):
    """The logged rows stay. New episodes follow them, and the oldest of those make room.

    `logged_share` of a batch comes from the logged rows. With None, all rows are equally likely.
    `data` always shows the episodes that are held.
    """

    grows = True

    def __init__(
        self,
        logged: Dataset | None,
        first: Dataset,
        scaling: Scaling,
        windows: Windows,
        room: int | None = None,
        logged_share: float | None = None,
    ) -> None:
        super().__init__(first, scaling, windows)
        self.lengths = (logged or first).lengths
        sample = _row_arrays(first)
        row_bytes = sum(array[:1].nbytes for array in sample.values())
        self.room = room or min(DEFAULT_ROWS, DEFAULT_BYTES // row_bytes)
        self.logged_rows = logged.rows if logged else 0
        self.logged_episodes = logged.episodes if logged else 0
        self.rows = self.logged_rows + self.room
        self.arrays = {k: allocate((self.rows, *v.shape[1:]), v.dtype) for k, v in sample.items()}
        self.tensors = {k: torch.from_numpy(v).to(self.device) for k, v in self.arrays.items()}
        self.episodes = {name: getattr(first, name)[:0] for name in EPISODE_FIELDS}
        self.used = self.dropped = 0  # rows that are held, and new episodes that no longer are

        # Each window is drawn from `sizes` rows that begin at `firsts`.
        self.firsts = torch.zeros(windows.count, 1, 1, dtype=torch.long, device=self.device)
        self.logged_windows = round(windows.count * (logged_share or 0)) if logged else 0
        self.first_new = 0 if logged_share is None else self.logged_rows
        self.firsts[self.logged_windows :] = self.first_new
        self.sizes = torch.full_like(self.firsts, self.logged_rows)

        # Centring takes the mean reward from every step to come, so also from those that a
        # terminal cuts off. Charging for them there leaves the task as it was.
        self.centred = bool(scaling.reward.shift.any())
        later_steps = windows.discount / (1 - windows.discount) if windows.discount < 1 else 0
        self.forgone = scaling.reward.shift / scaling.reward.scale * later_steps

        if logged:
            self._append(logged)
        self.add(first)

    def add(self, new: Dataset) -> None:
        if new.rows > self.room:
            raise InputError(
                f"buffer_rows is {self.room}, but episodes of {new.rows} rows arrive together."
            )
        if (excess := self.used + new.rows - self.rows) > 0:
            ends = np.cumsum(self.episodes["lengths"][self.logged_episodes :] + 1)
            self.drop(int(np.searchsorted(ends, excess + FREED * self.room)) + 1)
        self._append(new)

    def drop(self, count: int | None = None) -> None:
        """Forget this many of the oldest new episodes, or all. Add some before the next draw."""
        start = self.logged_episodes
        lengths = self.episodes["lengths"][start:][:count]
        kept = slice(self.logged_rows + int((lengths + 1).sum()), self.used)
        gone = slice(start, start + len(lengths))
        self.episodes = {name: np.delete(array, gone) for name, array in self.episodes.items()}
        self.dropped, self.used = self.dropped + len(lengths), self.logged_rows
        self._write({name: array[kept] for name, array in self.arrays.items()})

    def _append(self, data: Dataset) -> None:
        if self.windows.discount == 1 and self._ends_centred_rewards(data):
            raise InputError(
                "An episode ended in a terminal, which centred rewards cannot allow for with "
                "discount=1. Lower discount, or start from centre_rewards=false."
            )
        self._write(_row_arrays(data))
        self.episodes = {k: np.append(v, getattr(data, k)) for k, v in self.episodes.items()}
        self.sizes[self.logged_windows :] = self.used - self.first_new
        held: dict[str, Any] = {
            k: v[: self.used] for k, v in self.arrays.items() if k in ROW_FIELDS
        }
        self.data = Dataset(data.team, **held, **self.episodes)

    def _ends_centred_rewards(self, data: Dataset) -> bool:
        ends = data.terminals.all(1, keepdims=True) if self.windows.team_reward else data.terminals
        return bool((ends * self.scaling.reward.shift.cpu().numpy()).any())

    def _write(self, arrays: dict[str, Array]) -> None:
        rows = slice(self.used, self.used + len(arrays["present"]))
        for name, values in arrays.items():
            self.arrays[name][rows] = values
            self.tensors[name][rows] = torch.from_numpy(self.arrays[name][rows])  # for a GPU
        self.used = rows.stop

    def draw(self) -> Batch:
        starts = torch.randint(1 << 62, self.sizes.shape, device=self.device)
        return self._batch((starts + self.offsets) % self.sizes + self.firsts)

    def demonstrated(self, batch: Batch) -> Tensor:
        return batch.valid * (batch.rows < self.logged_rows * len(self.agents))

    def scan(self, measure: Callable[[Batch], Tensor]) -> Tensor:
        return F.pad(super().scan(measure), (0, 0, 0, self.rows - self.used))

    def narrow(self) -> Focus:
        raise InputError("A method that picks among fixed episodes cannot learn online.")

    def _batch(self, rows: Tensor) -> Batch:
        batch = super()._batch(rows)
        if not self.centred:
            return batch
        return replace(batch, reward=batch.reward - (batch.discount == 0) * self.forgone)
