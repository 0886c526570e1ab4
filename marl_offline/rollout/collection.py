"""`collect`: logged episodes from a scripted or trained behaviour."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from marl_offline.data.building import build_dataset
from marl_offline.data.dataset import Dataset
from marl_offline.data.formats.native import free_path
from marl_offline.data.spaces import Array
from marl_offline.errors import unknown
from marl_offline.files import PathLike
from marl_offline.rollout.behaviours import BehaviourFactory, policy_behaviour, random_behaviour
from marl_offline.rollout.environments import Environment, open_environment
from marl_offline.rollout.episodes import MAX_STEPS, Wave, play, with_progress
from marl_offline.settings import Count, Seed, Settings


class CollectConfig(Settings):
    episodes: Count = 1000
    """Episodes to collect."""
    seed: Seed = 0
    """Fixes the episodes' starts and the behaviour's random choices."""
    env_args: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the environment."""
    max_steps: Count = MAX_STEPS
    """Cut off an episode that has not ended after this many steps."""


def collect(
    env: Any, behaviour: Any = "random", out: PathLike | None = None, **options: Any
) -> Dataset:
    """Play `behaviour`: `random`, one of the task's scripts, a run folder or a policy."""
    config = CollectConfig.parse(options, also_known=["env", "behaviour", "out"])
    if out is not None:
        free_path(out)
    with open_environment(env, config.env_args) as environment:
        acting, seed = _behaviour(behaviour, environment), np.random.SeedSequence(config.seed)
        waves = play(environment, acting, config.episodes, seed, config.max_steps, record=True)
        parts = [_rows(wave) for wave in with_progress(waves, "collect", config.episodes)]
    arrays: dict[str, Any] = {k: np.concatenate([p.pop(k) for p in parts]) for k in list(parts[0])}
    if (arrays["legal"] == environment.team.action_slots())[arrays["present"]].all():
        del arrays["legal"]
    name = str(behaviour) if isinstance(behaviour, str | os.PathLike) else "policy"
    origin = environment.origin | {"behaviour": name, "seed": config.seed}
    data = build_dataset(environment.team, **arrays, origin=origin)
    if out is not None:
        data.save(out)
    return data


def _behaviour(choice: Any, environment: Environment) -> BehaviourFactory:
    if choice in environment.behaviours:
        return lambda: environment.behaviour(choice)
    if choice == "random":
        return lambda: random_behaviour(environment.team)
    if isinstance(choice, str) and not Path(choice).expanduser().exists():
        raise unknown("behaviour or run folder", choice, ["random", *environment.behaviours])
    from marl_offline.policy import load_policy

    return policy_behaviour(load_policy(choice), environment.team)


def _rows(wave: Wave) -> dict[str, Array]:
    """A wave's episodes one after another, in a dataset's row layout."""
    frames, kept = wave.frames, np.arange(len(wave.frames)) <= wave.lengths[:, None]
    after = [*frames[1:], frames[-1]]  # the final row's filler is cleared later
    columns = {
        **{
            k: [getattr(f, k) for f in frames]
            for k in ("observations", "present", "legal", "state")
        },
        **{k: [getattr(f, k) for f in after] for k in ("rewards", "terminals")},
        "actions": [*wave.actions, wave.actions[-1]],
    }
    rows = {k: np.stack(values, 1)[kept] for k, values in columns.items() if values[0] is not None}
    return rows | {"lengths": wave.lengths, "endings": wave.endings}
