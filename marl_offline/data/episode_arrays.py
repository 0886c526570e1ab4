"""Episodes as flat rows: T steps take T + 1 rows, the last for the final observation."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from marl_offline.data.figures import summary, team_totals
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.errors import InputError

ROW_FIELDS = ("observations", "actions", "rewards", "terminals", "present", "legal", "state")
EPISODE_FIELDS = ("lengths", "endings")
NAMING_KEYS = ("columns", "choices", "aliases")  # of `origin`; a policy carries them along
CHUNK_VALUES = 1 << 20


def chunks(count: int, width: int) -> Iterator[slice]:
    """Ranges of `count` items of `width` values, each of which needs little memory."""
    size = max(1, CHUNK_VALUES // width)
    return (slice(start, start + size) for start in range(0, count, size))


def column_names(origin: dict[str, Any], team: Team, agent: int) -> list[str]:
    given = dict(enumerate((origin.get("columns") or {}).get(team.names[agent], ())))
    return [str(given.get(i, f"observation {i}")) for i in range(team.observation_width)]


class Ending(IntEnum):
    TERMINAL = 0
    TIMEOUT = 1
    CUT = 2  # the log stops before the episode does


class MissingRewards(InputError):
    def __init__(self, user: str = "This") -> None:
        super().__init__(
            f"{user} needs rewards, and the data has none. bc and inverse_soft_q learn without "
            "them, and recover-rewards can write them in."
        )


@dataclass(frozen=True, eq=False, repr=False)
class EpisodeArrays:
    """What a `Dataset` stores, and what follows from it. Arrays are never written to."""

    team: Team
    observations: Array  # [row, agent, width] float32, or uint8 for pixels
    actions: Array  # [row, agent, column] float32, or int32 counted from 0
    rewards: Array  # [row, agent] float32; the team's reward is the mean over all agents
    terminals: Array  # [row, agent] bool: no reward follows; for the team, when all are set
    present: Array  # [row, agent] bool: has an observation, and acts unless the row is final
    lengths: Array  # [episode] int64 steps
    endings: Array  # [episode] uint8 `Ending`
    legal: Array | None = None  # [row, agent, slot] bool, laid out as `Team.action_slots`
    state: Array | None = None  # [row, width] float32
    origin: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what a reader assumed, dropped or found odd
    has_rewards: bool = True  # if not, `rewards` holds zeros that must not be learned from
    sites: Array | None = None  # [episode] int32 places in `origin["site_names"]`
    times: Array | None = None  # [episode, 2] float64: when its first and last step were logged
    sentinels: tuple[float, ...] | None = None  # mean "missing"; None if no input ever is
    fills: dict[str, Array] = field(default_factory=dict)  # [episode] filled cells, by column
    figures: dict[str, Array] = field(default_factory=dict)  # [row, agent] float32, as rewards

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def rows(self) -> int:
        return len(self.present)

    @property
    def state_width(self) -> int:
        return 0 if self.state is None else self.state.shape[1]

    @cached_property
    def final_rows(self) -> Array:
        return np.cumsum(self.lengths + 1) - 1

    @property
    def first_rows(self) -> Array:
        return self.final_rows - self.lengths

    @cached_property
    def is_step(self) -> Array:
        """`[row]`: False for final rows."""
        flags = np.ones(self.rows, bool)
        flags[self.final_rows] = False
        return flags

    def elapsed(self) -> Array:
        """For each row, the number of steps before it in its episode."""
        firsts = np.repeat(self.first_rows.astype(np.int32), self.lengths + 1)
        return np.arange(self.rows, dtype=np.int32) - firsts

    def acted(self, rows: slice = slice(None)) -> Array:
        """`[row, agent]`: where an action was logged."""
        return self.present[rows] & self.is_step[rows, None]

    @cached_property
    def transitions(self) -> int:
        """Steps that are terminal or have a stored successor."""
        lost = ~self.present[self.final_rows].any(1) & (self.endings != Ending.TERMINAL)
        return self.steps - int(lost.sum())

    def require_rewards(self, user: str = "This") -> None:
        if not self.has_rewards:
            raise MissingRewards(user)

    @cached_property
    def agent_returns(self) -> Array:
        """`[episode, agent]` undiscounted."""
        self.require_rewards()
        columns = (np.add.reduceat(own, self.first_rows, dtype=float) for own in self.rewards.T)
        return np.stack(list(columns), 1)

    @property
    def returns(self) -> Array:
        """`[episode]` undiscounted team returns."""
        return self.agent_returns.mean(1)

    def learned_returns(self, team_reward: bool) -> Array:
        """`[episode, 1]` for the team's reward, or `[episode, agent]` for own rewards."""
        return self.returns[:, None] if team_reward else self.agent_returns

    @property
    def mean_return(self) -> float | None:
        """The mean over finished episodes, if there are any and they have rewards."""
        if not self.has_rewards:
            return None
        finished = self.returns[self.endings != Ending.CUT]
        return float(finished.mean()) if len(finished) else None

    @cached_property
    def episode_figures(self) -> dict[str, Array]:
        """`[episode]` for each figure: its sum over the steps, and mean over the agents."""
        return {name: team_totals(rows, self.lengths) for name, rows in self.figures.items()}

    def figure_summary(self) -> dict[str, Any]:
        """The `win_rate` and the mean `figures` of finished episodes, as far as there are any."""
        finished = self.endings != Ending.CUT
        return summary({name: values[finished] for name, values in self.episode_figures.items()})

    def arrays(self) -> dict[str, Array]:
        named = {name: getattr(self, name) for name in (*ROW_FIELDS, *EPISODE_FIELDS)}
        return {name: array for name, array in named.items() if array is not None}

    def annotations(self) -> dict[str, Any]:
        """What a log tells beside its arrays, to hand to `build_dataset` for the same episodes."""
        return {name: getattr(self, name) for name in ("sites", "times", "sentinels", "fills")}

    @property
    def filled(self) -> dict[str, int]:
        """How many missing cells of these episodes were filled, by column or field."""
        return {name: int(counts.sum()) for name, counts in self.fills.items() if counts.any()}

    def chunks(self) -> Iterator[slice]:
        """Row ranges small enough that a pass over the data needs little memory."""
        return chunks(self.rows, max(array[:1].size for array in self.arrays().values()))

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the `arrays`, the same whichever format they came from."""
        digest = hashlib.sha256(b"" if self.has_rewards else b"no rewards")
        for name, array in self.arrays().items():
            digest.update(f"{name}{array.shape}{array.dtype}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @property
    def identity(self) -> str:
        """A SHA-256 of all that shapes a trained policy: the arrays, and what they mean."""
        sentinels = None if self.sentinels is None else sorted(map(float, self.sentinels))
        names = json.dumps([self.origin.get(key) or None for key in NAMING_KEYS], sort_keys=True)
        meaning = f"{self.fingerprint}{self.team.model_dump_json()}{sentinels}{names}"
        digest = hashlib.sha256(meaning.encode())
        for name in sorted(self.figures):
            digest.update(json.dumps(name).encode())
            digest.update(np.ascontiguousarray(self.figures[name]).data)
        return digest.hexdigest()

    def column_names(self, agent: int) -> list[str]:
        """What the log calls each of an agent's observation columns, or else their numbers."""
        return column_names(self.origin, self.team, agent)

    def locate(self, row: int) -> str:
        episode = int(np.searchsorted(self.final_rows, row))
        return f"episode {episode}, step {row - self.first_rows[episode]}"

    def rows_of(self, episodes: Array) -> Array:
        """The rows of some episodes, in their order."""
        sizes = self.lengths[episodes] + 1
        shifts = self.first_rows[episodes] - (np.cumsum(sizes) - sizes)
        return np.repeat(shifts, sizes) + np.arange(sizes.sum())

    def take(self, episodes: Array) -> Self:
        """A copy with only these episodes, given as indices or a mask."""
        rows = self.rows_of(episodes)
        if not len(rows):
            raise InputError("A dataset needs at least one episode.")
        arrays: dict[str, Any] = {
            name: array[rows if name in ROW_FIELDS else episodes]
            for name, array in self.arrays().items()
        }
        return self.changed(
            **arrays,
            sites=None if self.sites is None else self.sites[episodes],
            times=None if self.times is None else self.times[episodes],
            fills={name: counts[episodes] for name, counts in self.fills.items()},
            figures={name: values[rows] for name, values in self.figures.items()},
        )

    def changed(self, **fields: Any) -> Self:
        """A dataset with other content, which the stored hash no longer describes."""
        self.verify()
        origin = {key: value for key, value in self.origin.items() if key != "sha256"}
        return replace(self, origin=fields.pop("origin", origin), **fields)

    def verify(self) -> None:
        """Refuse arrays that differ from the hash that was saved with them."""
        if "sha256" in self.origin and self.origin["sha256"] != self.fingerprint:
            raise InputError("The dataset is damaged: its arrays do not match their recorded hash.")
