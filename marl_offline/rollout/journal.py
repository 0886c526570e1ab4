"""The finished episodes of a collection, kept on disk so that an interruption loses none.

They go into parts, each a dataset, in a folder beside `out`. A collection that is interrupted
joins them into `out`, and one that is killed leaves them. Repeating it goes on from either.
"""

import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from marl_offline.data.building.precision import with_dtype
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Dataset
from marl_offline.data.formats import native
from marl_offline.data.io.loading import load_dataset
from marl_offline.data.team import Team
from marl_offline.data.text import natural_order
from marl_offline.errors import DataWarning, InputError
from marl_offline.files import free_path
from marl_offline.locks import locked
from marl_offline.rollout.episodes import Rows

SAVE_SECONDS = 1.0  # the most work that finished episodes wait for before they are saved
UNFINISHED = "This collection was interrupted. Repeat its command to finish it."


def joined(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def dataset_of(team: Team, parts: list[Rows], **about: Any) -> Dataset:
    arrays: dict[str, Any] = joined(parts)
    return build_dataset(team, **arrays, **about)


class Log:
    """Episodes in memory."""

    def __init__(self, team: Team, origin: dict[str, Any]) -> None:
        self.team, self.origin = team, origin
        self.parts: list[Rows] = []

    @property
    def episodes(self) -> int:
        return sum(len(part["lengths"]) for part in self.parts)

    def add(self, rows: Rows) -> None:
        self.parts.append(rows)

    def finish(self) -> Dataset:
        data = self._joined(self.parts)
        if data.legal is not None and (data.legal == self.team.action_slots())[data.present].all():
            return data.changed(legal=None)
        return data

    def _joined(self, parts: list[Rows], *notes: str) -> Dataset:
        return dataset_of(self.team, parts, origin=self.origin, notes=notes)


class Journal(Log):
    def __init__(self, team: Team, origin: dict[str, Any], out: Path) -> None:
        super().__init__(team, origin)
        self.out, self.folder = out, out.with_name(f"{out.name}.collecting")
        self.saved, self.saved_at = 0, time.monotonic()  # how many parts are on disk, since when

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
            path = self._part_path(self.saved)
            dataset_of(
                self.team, self.parts[self.saved :], origin=self.origin, keep_float64=True
            ).save(path)
            self.parts[self.saved :] = [load_dataset(path).arrays()]  # mapped, to free the memory
            self.saved, self.saved_at = self.saved + 1, time.monotonic()

    def finish(self) -> Dataset:
        data = super().finish()
        self._publish(data)
        return data

    def _part_path(self, index: int) -> Path:
        return self.folder / f"part-{index}"

    def _recover(self) -> None:
        if native.recognises(self.out):
            unfinished = UNFINISHED in load_dataset(self.out).notes
            if unfinished or any(self.folder.glob("*part-*")):
                self._own(self.out)
                self._remove_parts()  # `out` holds their episodes
            if unfinished:
                self.out.rename(self._part_path(0))
        free_path(self.out)
        while (path := self._part_path(self.saved)).exists():
            self.parts.append(self._own(path).arrays())
            self.saved += 1

    def _own(self, path: Path) -> Dataset:
        """Saved episodes, which must come from these settings."""
        data = load_dataset(path)
        data.check()
        begun, now = (
            data.origin | {"agents": with_dtype(data.team, np.float32)},
            self.origin | {"agents": with_dtype(self.team, np.float32)},
        )
        if different := [key for key in now if begun.get(key) != now[key]]:
            raise InputError(
                f"{path} holds an interrupted collection with another {different[0]}: "
                f"{begun.get(different[0])!s:.80}. Repeat its settings, or choose another path."
            )
        return data

    def _keep_unfinished(self) -> None:
        if self.parts and not native.recognises(self.out):
            self._publish(self._joined(self.parts, UNFINISHED))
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
