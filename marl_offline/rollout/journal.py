"""The finished episodes of a collection, kept on disk so that an interruption loses none.

They go into parts, each a dataset, in a folder beside `out`. A collection that is interrupted
joins them into `out`, and one that is killed leaves them. Repeating it goes on from either.
"""

import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from marl_offline.data.building.precision import with_dtype
from marl_offline.data.dataset import Dataset
from marl_offline.data.formats import native
from marl_offline.data.io.loading import load_dataset
from marl_offline.data.team import Team
from marl_offline.data.text import natural_order
from marl_offline.errors import DataWarning, InputError
from marl_offline.files import free_path
from marl_offline.locks import locked
from marl_offline.resuming import changes
from marl_offline.rollout.episodes import Rows
from marl_offline.rollout.stores import EpisodeStore, dataset_of, rows_in

SAVE_SECONDS = 1.0  # the most work that finished episodes wait for before they are saved
FIGURES = "env_figures"  # in the origin of every collection since format 2
UNFINISHED = "This collection was interrupted. Repeat its command to finish it."


@dataclass(frozen=True)
class DatasetParts:
    folder: Path
    team: Team
    origin: dict[str, Any]

    def path(self, index: int) -> Path:
        return self.folder / f"part-{index}"

    def write(self, index: int, rows: Rows) -> None:
        dataset_of(self.team, [rows], origin=self.origin, keep_float64=True).save(self.path(index))

    def read(self, index: int) -> Rows:
        return rows_in(load_dataset(self.path(index)))


class Log(EpisodeStore):
    """Episodes that will be one dataset."""

    def __init__(self, team: Team, origin: dict[str, Any]) -> None:
        super().__init__()
        self.team, self.origin = team, origin

    def finish(self) -> Dataset:
        data = self._joined()
        if data.legal is not None and (data.legal == self.team.action_slots())[data.present].all():
            return data.changed(legal=None)
        return data

    def _joined(self, *notes: str) -> Dataset:
        return dataset_of(self.team, list(self), origin=self.origin, notes=notes)


class Journal(Log):
    files: DatasetParts

    def __init__(self, team: Team, origin: dict[str, Any], out: Path) -> None:
        super().__init__(team, origin)
        self.out, self.folder = out, out.with_name(f"{out.name}.collecting")
        self.files = DatasetParts(self.folder, team, origin)
        self.saved_at = time.monotonic()

    @contextmanager
    def opened(self) -> Iterator[None]:
        lock = self.folder / ".lock"
        with ExitStack() as stack:
            stack.callback(self._remove_folder)
            stack.enter_context(locked(lock, f"Another process is collecting {self.out}."))
            stack.callback(lock.unlink)
            self._recover()
            try:
                yield
            except BaseException:
                self._keep_unfinished()
                raise

    def add(self, rows: Rows) -> None:
        super().add(rows)
        if time.monotonic() - self.saved_at >= SAVE_SECONDS:
            self.save()
            self.saved_at = time.monotonic()

    def finish(self) -> Dataset:
        data = super().finish()
        self._publish(data)
        return data

    def _recover(self) -> None:
        if native.recognises(self.out):
            unfinished = UNFINISHED in load_dataset(self.out).notes
            if unfinished or any(self.folder.glob("*part-*")):
                self._own(self.out)
                self._remove_parts()  # `out` holds their episodes
            if unfinished:
                self.out.rename(self.files.path(0))
        free_path(self.out)
        while (path := self.files.path(self.parts)).exists():
            self.count(self._own(path).arrays())
            self.parts += 1

    def _own(self, path: Path) -> Dataset:
        """Saved episodes, which must come from these settings."""
        data = load_dataset(path)
        data.check()
        begun = data.origin | {"agents": with_dtype(data.team, np.float32)}
        now = self.origin | {"agents": with_dtype(self.team, np.float32)}
        if change := next(changes(dict.fromkeys(now) | begun, now), None):
            raise InputError(
                f"{path} holds an interrupted collection with another {change.key}: "
                f"{change.was!s:.80}. Repeat its settings, or choose another path."
            )
        if FIGURES not in data.origin:
            self.origin.pop(FIGURES, None)
        return data

    def _joined(self, *notes: str) -> Dataset:
        """Episodes of format 1 have no figures, and zeros for them would falsify the means."""
        data = super()._joined(*notes)
        return data if FIGURES in self.origin else data.changed(figures={})

    def _keep_unfinished(self) -> None:
        if self.episodes and not native.recognises(self.out):
            self._publish(self._joined(UNFINISHED))
            message = f"{self.out} holds the {self.episodes} finished episodes. {UNFINISHED}"
            warnings.warn(message, DataWarning, stacklevel=2)

    def _publish(self, data: Dataset) -> None:
        data.save(self.out)
        self._remove_parts()

    def _remove_folder(self) -> None:
        with suppress(OSError):  # it stays while it holds parts, or another process's lock
            self.folder.rmdir()

    def _remove_parts(self) -> None:
        """A kill on the way leaves whole parts, with no gap in their numbers."""
        for path in self.folder.glob(".part-*"):
            shutil.rmtree(path)
        parts = sorted(self.folder.glob("part-[0-9]*"), key=lambda path: natural_order(path.name))
        for path in reversed(parts):
            shutil.rmtree(path.rename(path.with_name(f".{path.name}")))
