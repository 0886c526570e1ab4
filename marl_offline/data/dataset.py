"""A dataset as users hold it: a sequence of episodes that can be checked and saved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from marl_offline.data import validation
from marl_offline.data.episode_arrays import (
    EPISODE_FIELDS,
    NAMING_KEYS,
    ROW_FIELDS,
    Ending,
    EpisodeArrays,
    MissingRewards,
    chunks,
)
from marl_offline.data.formats import native_writer
from marl_offline.data.spaces import Array
from marl_offline.data.text import abridged
from marl_offline.files import PathLike
from marl_offline.keywords import DataFrame

__all__ = [
    "EPISODE_FIELDS",
    "NAMING_KEYS",
    "ROW_FIELDS",
    "DataSource",
    "Dataset",
    "Ending",
    "Episode",
    "MissingRewards",
    "chunks",
]


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """Read-only views of one episode of T steps. The last of T + 1 rows follows the last step."""

    observations: Array  # [T + 1, agent, width]
    actions: Array  # [T, agent, column]
    rewards: Array | None  # [T, agent], if the data has any
    terminals: Array  # [T, agent]
    present: Array  # [T + 1, agent]; the last row is False where the final observation is lost
    legal: Array | None  # [T + 1, agent, slot]
    state: Array | None  # [T + 1, width]
    ending: Ending
    figures: dict[str, Array]  # [T, agent], such as costs

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        earned = "" if self.team_return is None else f", return {self.team_return:.4g}"
        return f"Episode({len(self)} steps{earned}, {self.ending.name.lower()})"

    @property
    def team_return(self) -> float | None:
        """The undiscounted sum of the mean reward over agents."""
        return None if self.rewards is None else float(self.rewards.sum(0, dtype=float).mean())


class Dataset(EpisodeArrays):
    """Logged episodes of one team: at least one. Arrays may be memory-mapped.

    `len(data)` counts episodes, and `data[i]` is an `Episode`. A slice, a list of indices or a
    mask gives a `Dataset` with copies of those episodes.
    """

    def __repr__(self) -> str:
        agents = abridged(self.team.names)
        return f"Dataset({self.episodes} episodes, {self.steps} steps, agents {agents})"

    def __len__(self) -> int:
        return self.episodes

    def __iter__(self) -> Iterator[Episode]:
        return map(self._episode, range(len(self)))

    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Dataset: ...
    @overload
    def __getitem__(self, index: int | np.integer) -> Episode: ...
    def __getitem__(self, index: Any) -> Episode | Dataset:
        if isinstance(index, slice) or np.ndim(index) == 1:
            return self.take(np.arange(len(self))[index if isinstance(index, slice) else [*index]])
        if not isinstance(index, int | np.integer):
            raise TypeError(
                f"Index a Dataset by episode, not by {index!r:.40}. Its arrays are attributes, "
                "such as data.observations."
            )
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no episode {index} among {len(self)}.")
        return self._episode(int(index))

    def _episode(self, index: int) -> Episode:
        final = int(self.final_rows[index])
        first = final - int(self.lengths[index])
        steps, rows = slice(first, final), slice(first, final + 1)
        return Episode(
            observations=_view(self.observations, rows),
            actions=_view(self.actions, steps),
            rewards=_view(self.rewards, steps) if self.has_rewards else None,
            terminals=_view(self.terminals, steps),
            present=_view(self.present, rows),
            legal=None if self.legal is None else _view(self.legal, rows),
            state=None if self.state is None else _view(self.state, rows),
            ending=Ending(self.endings[index]),
            figures={name: _view(values, steps) for name, values in self.figures.items()},
        )

    def check(self) -> list[str]:
        """Refuse unusable data, and return warnings about the rest."""
        return validation.check(self)

    def save(self, path: PathLike) -> None:
        """Write the data in marl-offline's own format, to a path that is still free."""
        native_writer.write(self, path)


# A path, a pattern, a public name, a table or a dataset; or several, to be merged.
DataSource = PathLike | DataFrame | Dataset | Sequence[PathLike | DataFrame | Dataset]


def _view(array: Array, rows: slice) -> Array:
    view = array[rows]
    view.flags.writeable = False
    return view
