"""D4RL-style tiers of data, from the snapshots and the experience of an online run."""

import os
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Record
from marl_offline.errors import DataWarning, InputError
from marl_offline.files import PathLike, expanded, write_text
from marl_offline.policy import RunLike, load_policy, read_policy
from marl_offline.rollout.behaviours import BehaviourFactory, find_behaviour, policy_behaviour
from marl_offline.rollout.environments.opening import Environment, version_warnings
from marl_offline.rollout.experience import read_parts
from marl_offline.rollout.exploring import exploring
from marl_offline.rollout.journal import Log

INDEX = "snapshots.json"
NEEDS_RUN = "tier needs behaviour=RUN, a folder of train-online"
LEVEL_SLACK = 0.15  # of the way from random play to the expert


def snapshot_path(run: Path, step: int) -> Path:
    return run / "snapshots" / f"step-{step}.safetensors"


class Snapshot(Record):
    step: int
    played: int  # episodes of experience by then
    mean_return: float


class Snapshots(Record):
    """The index of a run's snapshots. The first stands for random play, and has no policy."""

    version: Literal[1] = 1
    origin: dict[str, Any]  # of the environment
    random_actions: float | None
    parts: int  # of the experience
    snapshots: list[Snapshot]

    def save(self, run: Path) -> None:
        write_text(run / INDEX, self.model_dump_json(indent=1))


def _read_index(run: Path) -> Snapshots:
    if not (run / INDEX).is_file():
        raise InputError(f"{NEEDS_RUN}, not {run!s:.80}.")
    try:
        return Snapshots.model_validate_json((run / INDEX).read_bytes())
    except ValidationError:
        raise InputError(f"{run / INDEX} is damaged, or from a newer release.") from None


class Tier:
    """The expert is the best snapshot, and medium the earlier one that is nearest to a level."""

    def __init__(self, run: Any, name: str, medium_level: float, environment: Environment) -> None:
        run = run.path if isinstance(run, RunLike) and run.path else run
        if not isinstance(run, str | os.PathLike):
            raise InputError(f"{NEEDS_RUN}, not a {type(run).__name__}.")
        self.run, self.environment = expanded(run), environment
        self.index = _read_index(self.run)
        self.team = read_policy(self.run).team
        self.team.match(environment.team, ("run", "environment"))
        for note in version_warnings(self.index.origin, environment):
            warnings.warn(note, DataWarning, stacklevel=3)

        self.random = self.index.snapshots[0]
        self.expert = max(self.index.snapshots, key=lambda snapshot: snapshot.mean_return)
        if name != "random" and self.expert is self.random:
            raise InputError(f"No snapshot of {self.run} beats random play. Train it for longer.")
        self.chosen = [self.random] * (name == "random")
        self.chosen += [self._medium(medium_level)] if "medium" in name else []
        self.chosen += [self.expert] * ("expert" in name)
        self.record: dict[str, Any] = {
            "behaviour": str(run),
            "tier": name,
            "snapshots": [snapshot.model_dump() for snapshot in self.chosen],
            "tier_returns": {"random": self.random.mean_return, "expert": self.expert.mean_return},
        }

    def _medium(self, level: float) -> Snapshot:
        low, high = self.random.mean_return, self.expert.mean_return
        earlier = [one for one in self.index.snapshots[1:] if one.step <= self.expert.step]
        levels = np.array([(one.mean_return - low) / (high - low) for one in earlier])
        nearest = int(np.abs(levels - level).argmin())
        if abs(levels[nearest] - level) > LEVEL_SLACK:
            message = (
                f"The snapshot nearest to medium_level={level:.2g} is at {levels[nearest]:.2g}."
            )
            warnings.warn(message, DataWarning, stacklevel=4)
        return earlier[nearest]

    def players(self) -> list[BehaviourFactory]:
        """Snapshots explore as they did at the end of their run, so that their actions vary."""
        return [self._player(snapshot.step) for snapshot in self.chosen]

    def _player(self, step: int) -> BehaviourFactory:
        if not step:
            return find_behaviour("random", self.environment)[0]
        policy = exploring(load_policy(snapshot_path(self.run, step)), self.index.random_actions)
        return policy_behaviour(policy, self.environment)

    def replay(self, most: int | None, store_state: bool, out: PathLike | None) -> Dataset:
        """The run's episodes until the snapshot: all, or `most` spread evenly over them."""
        played, log = self.chosen[0].played, Log(self.team, self.index.origin | self.record)
        for rows in read_parts(self.run, self.index.parts):
            log.add({name: v for name, v in rows.items() if store_state or name != "state"})
            if log.episodes >= played:
                break
        if most and most > played:
            message = f"The run had played only {played} episodes when it became medium."
            warnings.warn(message, DataWarning, stacklevel=3)
        kept = np.linspace(0, played - 1, min(most or played, played)).round().astype(int)
        data = log.finish().take(kept)
        if out is not None:
            data.save(out)
        return data
