"""`evaluate`: the returns of a trained policy in an environment."""

import warnings
from typing import Any

import numpy as np
from pydantic import Field

from marl_offline.data.dataset import Ending
from marl_offline.errors import DataWarning, InputError
from marl_offline.files import PathLike
from marl_offline.policy import Policy, load_policy
from marl_offline.rollout.behaviours import policy_behaviour
from marl_offline.rollout.environments import Environment, built_in_names, open_environment
from marl_offline.rollout.episodes import MAX_STEPS, play, with_progress
from marl_offline.settings import Count, Seed, Settings

STREAM = 1  # evaluation never meets the starts of data that was collected with the same seed


class EvaluateConfig(Settings):
    episodes: Count = 320
    """Episodes to play."""
    seed: Seed = 0
    """Fixes the episodes' starts."""
    env_args: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the environment."""
    max_steps: Count = MAX_STEPS
    """Cut off an episode that has not ended after this many steps."""


def evaluate(policy: Policy | PathLike, env: Any = None, **options: Any) -> dict[str, Any]:
    """Play a policy, or a run's. `env` is a name, an instance or a factory."""
    config = EvaluateConfig.parse(options, also_known=["env"])
    policy, arguments = load_policy(policy), config.env_args
    if env is None:
        env, stored = _recorded_environment(policy)
        arguments = stored | arguments
    with open_environment(env, arguments) as environment:
        return score(policy, environment, config.episodes, config.seed, config.max_steps, show=True)


def _recorded_environment(policy: Policy) -> tuple[str, dict[str, Any]]:
    """The environment of the run or its data. A file's word is never enough to import a module."""
    for origin in (policy.origin, policy.origin.get("data", {})):
        if (name := origin.get("env")) in built_in_names():
            return name, origin.get("env_args", {})
        if name:
            words = [f"env={name}", *(f"env_args.{k}={v}" for k, v in origin["env_args"].items())]
            raise InputError(f"Name the environment to load. This run recorded: {' '.join(words)}")
    raise InputError("This run recorded no environment. Name one with env=ENV.")


def score(
    policy: Policy,
    environment: Environment,
    episodes: int,
    seed: int,
    max_steps: int = MAX_STEPS,
    show: bool = False,
) -> dict[str, Any]:
    behaviour = policy_behaviour(policy, environment.team)
    seeds = np.random.SeedSequence([seed, STREAM])
    played = play(environment, behaviour, episodes, seeds, max_steps, record=False)
    waves = list(with_progress(played, "evaluate", episodes) if show else played)
    by_agent = np.concatenate([wave.returns for wave in waves])
    returns = by_agent.mean(1)
    capped = sum(int((wave.endings == Ending.CUT).sum()) for wave in waves)
    if capped:
        message = f"{capped} of {episodes} episodes were cut off at max_steps={max_steps}."
        warnings.warn(message, DataWarning, stacklevel=3)
    return {
        "mean_return": float(returns.mean()),
        "standard_error": float(returns.std(ddof=1) / episodes**0.5) if episodes > 1 else None,
        "episodes": episodes,
        "mean_length": float(np.concatenate([wave.lengths for wave in waves]).mean()),
        "capped": capped,
        "agent_returns": dict(zip(environment.team.names, by_agent.mean(0).tolist(), strict=True)),
    }
