"""Every episode that an online run has played, in order. Each checkpoint adds one part."""

from collections.abc import Iterator
from pathlib import Path

import torch

from marl_offline.errors import InputError
from marl_offline.files import PARTIAL
from marl_offline.rollout.episodes import Rows
from marl_offline.rollout.journal import joined
from marl_offline.tensorfile import read_tensors, write_tensors

FOLDER = "experience"
VERSION = 2


def _part_path(run: Path, index: int) -> Path:
    return run / FOLDER / f"part-{index:05}.safetensors"


def read_parts(run: Path, count: int) -> Iterator[Rows]:
    for index in range(count):
        if not (path := _part_path(run, index)).is_file():
            raise InputError(f"{path} is missing, and holds episodes that the run has played.")
        tensors = read_tensors(path, "experience", VERSION)[1]
        yield {name: tensor.numpy() for name, tensor in tensors.items()}


def is_at_most_opening(run: Path) -> bool:
    """Whether the folder of parts is there, with nothing but the first."""
    return (run / FOLDER).is_dir() and all(
        path == _part_path(run, 0) or path.name.endswith(PARTIAL)
        for path in (run / FOLDER).iterdir()
    )


class Experience:
    """Counts episodes as they are played, and keeps them if the run has a folder."""

    def __init__(self, run: Path | None) -> None:
        self.run = run
        self.parts = self.episodes = self.steps = 0
        self.unsaved: list[Rows] = []

    def add(self, rows: Rows) -> None:
        self.episodes += len(rows["lengths"])
        self.steps += int(rows["lengths"].sum())
        if self.run:
            self.unsaved.append(rows)

    def save(self) -> None:
        if self.run and self.unsaved:
            tensors = {name: torch.from_numpy(rows) for name, rows in joined(self.unsaved).items()}
            write_tensors(_part_path(self.run, self.parts), "experience", VERSION, {}, tensors)
            self.parts, self.unsaved = self.parts + 1, []

    def counts(self) -> list[int]:
        return [self.parts, self.episodes, self.steps]

    def resume(self, counts: list[int]) -> None:
        """Go back to what a checkpoint counted. A killed run may have saved one part more."""
        assert self.run
        (self.parts, self.episodes, self.steps), self.unsaved = counts, []
        _part_path(self.run, self.parts).unlink(missing_ok=True)
