"""`collect`: logged episodes from a scripted or trained behaviour."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.files import PathLike
from marl_offline.rollout.behaviours import find_behaviour
from marl_offline.rollout.environments import open_environment
from marl_offline.rollout.episodes import play, report_cap, with_progress
from marl_offline.rollout.journal import Journal, Log
from marl_offline.rollout.options import EnvOptions
from marl_offline.settings import Count, Seed


class CollectConfig(EnvOptions):
    episodes: Count = 1000
    """Episodes to collect."""
    seed: Seed = 0
    """Fixes the episodes' starts and the behaviour's random choices."""
    store_state: bool = True
    """Log the environment's global state, if it has one."""


def collect(
    env: Any, behaviour: Any = "random", out: PathLike | None = None, **options: Any
) -> Dataset:
    """Play `behaviour`: `random`, one of the task's scripts, a run folder or a policy.

    With `out`, an interrupted call keeps its finished episodes, and repeating it continues.
    """
    config = CollectConfig.parse(options, also_known=["env", "behaviour", "out"])
    with ExitStack() as stack:
        environment = stack.enter_context(open_environment(env, config.env_args, config))
        team = environment.team
        _ = team.action_kind  # refuses a mix of discrete and continuous actions
        acting, record = find_behaviour(behaviour, environment)
        origin = environment.origin | record | {"env_copies": environment.max_copies}
        origin |= config.model_dump(include={"seed", "store_state", "max_episode_steps"})
        log = Log(team, origin)
        if out is not None:
            log = Journal(team, origin, Path(out).expanduser().resolve())
            stack.enter_context(log.opened())
        episodes = range(log.episodes, config.episodes)
        waves = play(environment, acting, episodes, [config.seed], True, config.store_state)
        for wave in with_progress(waves, "collect", episodes):
            log.add(wave.rows())
        data = log.finish()
    report_cap(data.endings, environment)
    return data
