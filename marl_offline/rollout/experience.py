"""Every episode that an online run has played, in order. Each checkpoint adds one part."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from marl_offline.errors import InputError
from marl_offline.files import PARTIAL
from marl_offline.rollout.episodes import Rows
from marl_offline.rollout.stores import EpisodeStore
from marl_offline.tensorfile import read_tensors, write_tensors

FOLDER = "experience"
VERSION = 2


def _part_path(run: Path, index: int) -> Path:
    return run / FOLDER / f"part-{index:05}.safetensors"


@dataclass(frozen=True)
class TensorParts:
    run: Path

    def write(self, index: int, rows: Rows) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in rows.items()}
        write_tensors(_part_path(self.run, index), "experience", VERSION, {}, tensors)

    def read(self, index: int) -> Rows:
        if not (path := _part_path(self.run, index)).is_file():
            raise InputError(f"{path} is missing, and holds episodes that the run has played.")
        tensors = read_tensors(path, "experience", VERSION)[1]
        return {name: tensor.numpy() for name, tensor in tensors.items()}


def read_parts(run: Path, count: int) -> Iterator[Rows]:
    return map(TensorParts(run).read, range(count))


def is_at_most_opening(run: Path) -> bool:
    """Whether the folder of parts is there, with nothing but the first."""
    return (run / FOLDER).is_dir() and all(
        path == _part_path(run, 0) or path.name.endswith(PARTIAL)
        for path in (run / FOLDER).iterdir()
    )


class Experience(EpisodeStore):
    """Counts episodes as they are played, and keeps them if the run has a folder."""

    def __init__(self, run: Path | None) -> None:
        super().__init__(TensorParts(run) if run else None)
        self.run = run

    def add(self, rows: Rows) -> None:
        if self.run:
            super().add(rows)
        else:
            self.count(rows)

    def counts(self) -> list[int]:
        return [self.parts, self.episodes, self.steps]

    def resume(self, counts: list[int]) -> None:
        """Go back to what a checkpoint counted. A killed run may have saved one part more."""
        assert self.run
        (self.parts, self.episodes, self.steps), self.unsaved = counts, []
        _part_path(self.run, self.parts).unlink(missing_ok=True)
