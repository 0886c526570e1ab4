"""Episodes in the order in which they were played, saved as numbered parts."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Dataset
from marl_offline.data.figures import PREFIX
from marl_offline.data.team import Team
from marl_offline.rollout.episodes import Rows


def joined(parts: list[Rows]) -> Rows:
    """A figure is 0 in parts whose episodes never reported it."""
    figures = dict.fromkeys(name for part in parts for name in part if name.startswith(PREFIX))
    whole = [dict.fromkeys(figures, np.zeros(p["rewards"].shape, np.float32)) | p for p in parts]
    return {name: np.concatenate([part[name] for part in whole]) for name in whole[0]}


def rows_in(data: Dataset) -> Rows:
    return data.arrays() | {PREFIX + name: values for name, values in data.figures.items()}


def dataset_of(team: Team, parts: list[Rows], **about: Any) -> Dataset:
    arrays: dict[str, Any] = joined(parts)
    names = sorted(name for name in arrays if name.startswith(PREFIX))
    figures = {name.removeprefix(PREFIX): arrays.pop(name) for name in names}
    return build_dataset(team, **arrays, figures=figures, **about)


class PartFiles(Protocol):
    """A format for parts. Each is written whole or not at all."""

    def write(self, index: int, rows: Rows) -> None: ...

    def read(self, index: int) -> Rows: ...


class EpisodeStore:
    """Holds in memory only what has not been saved."""

    def __init__(self, files: PartFiles | None = None) -> None:
        self.files = files
        self.parts = self.episodes = self.steps = 0
        self.unsaved: list[Rows] = []

    def __iter__(self) -> Iterator[Rows]:
        if self.files:
            yield from map(self.files.read, range(self.parts))
        yield from self.unsaved

    def count(self, rows: Rows) -> None:
        self.episodes += len(rows["lengths"])
        self.steps += int(rows["lengths"].sum())

    def add(self, rows: Rows) -> None:
        self.count(rows)
        self.unsaved.append(rows)

    def save(self) -> None:
        if self.files and self.unsaved:
            self.files.write(self.parts, joined(self.unsaved))
            self.parts, self.unsaved = self.parts + 1, []
