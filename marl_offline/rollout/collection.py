"""`collect`: logged episodes from a scripted or trained behaviour."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, Unpack

from marl_offline.data.dataset import Dataset
from marl_offline.errors import InputError
from marl_offline.files import PathLike, expanded
from marl_offline.keywords import CollectKeywords, EnvSource
from marl_offline.rollout.behaviours import find_behaviour
from marl_offline.rollout.environments.opening import open_environment
from marl_offline.rollout.environments.options import EnvOptions
from marl_offline.rollout.episodes import play, report_cap, report_missing_figures, with_progress
from marl_offline.rollout.journal import Journal, Log
from marl_offline.settings import Count, Fraction, Seed

if TYPE_CHECKING:
    from marl_offline.policy import PolicySource


class CollectConfig(EnvOptions):
    episodes: Count = 1000
    """Episodes to collect."""
    seed: Seed = 0
    """Fixes the episodes' starts and the behaviour's random choices."""
    store_state: bool = True
    """Log the environment's global state, if it has one."""
    tier: Literal["random", "medium", "medium-replay", "medium-expert", "expert"] | None = None
    """Make this tier from the `train-online` run that `behaviour` names."""
    medium_level: Fraction = 1 / 3
    """Where `medium` lies between the returns of random play, 0, and of the run's best, 1."""


def collect(
    env: EnvSource,
    behaviour: "PolicySource | Callable[..., Any]" = "random",  # noqa: UP037
    out: PathLike | None = None,
    **options: Unpack[CollectKeywords],
) -> Dataset:
    """Play `behaviour`: `random`, one of the task's scripts, a run folder, a policy or a function.

    With `out`, an interrupted call keeps its finished episodes, and repeating it continues.
    """
    config = CollectConfig.parse(options, also_known=["env", "behaviour", "out"])
    if not config.tier and config.medium_level != CollectConfig().medium_level:
        raise InputError("medium_level needs a tier, as in tier=medium.")
    with ExitStack() as stack:
        environment = stack.enter_context(open_environment(env, config.env_args, config))
        team = environment.team
        _ = team.action_kind  # refuses a mix of discrete and continuous actions
        if config.tier:
            from marl_offline.rollout.tiers import Tier  # other behaviours may need no PyTorch

            tier = Tier(behaviour, config.tier, config.medium_level, environment)
            if config.tier == "medium-replay":
                most = config.episodes if "episodes" in options else None
                return tier.replay(most, config.store_state, out)
            players, record = tier.players(), tier.record
        else:
            acting, record = find_behaviour(behaviour, environment)
            players = [acting]
        origin = environment.origin | record | {"env_copies": environment.max_copies}
        origin |= config.model_dump(
            include={"seed", "store_state", "max_episode_steps", "env_figures"}
        )
        if len(players) > 1:  # they share the episodes, so their number cannot change on the way
            origin["episodes"] = config.episodes
        log = Log(team, origin)
        if out is not None:
            log = Journal(team, origin, expanded(out).resolve())
            stack.enter_context(log.opened())
        for count, acting in enumerate(players, 1):
            episodes = range(log.episodes, config.episodes * count // len(players))
            waves = play(environment, acting, episodes, [config.seed], True, config.store_state)
            for wave in with_progress(waves, "collect", episodes):
                log.add(wave.rows())
        data = log.finish()
    report_cap(data.endings, environment)
    report_missing_figures(data.figures, environment)
    return data
