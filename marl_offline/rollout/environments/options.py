"""The settings of an environment, which `collect`, `evaluate` and `train` share."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from marl_offline.data.figures import Rules
from marl_offline.errors import InputError
from marl_offline.settings import Count, Settings

MAX_EPISODE_STEPS = 10_000
# A policy keeps these, so that it can be evaluated as its run was set up.
RECORDED = ("env_args", "team", "others", "max_episode_steps", "env_figures")


def require_step_limit(name: str, value: Any) -> None:
    """Checks an argument of another package's task, where None sets no limit of the user's."""
    if value is not None and (type(value) is not int or value < 1):
        raise InputError(f"{name} should be a whole number of steps above 0, not {value!r}.")


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, os.PathLike | int) else value


def _as_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[Text], Field(min_length=1), BeforeValidator(_as_list)]


class EnvOptions(Settings):
    env_args: dict[str, Any] = Field(default_factory=dict)
    """Arguments of the environment `env`."""
    team: Names | None = None
    """The agents to log, train or score, by name or by a stem such as `adversary`. All if unset."""
    others: Text | None = None
    """How agents outside `team` act: `random`, one of the task's scripts, or a run folder."""
    max_episode_steps: Count = MAX_EPISODE_STEPS
    """Cut off an episode that has not ended after this many steps."""
    env_figures: Rules | None = None
    """More keys of the infos to keep as figures, as in `energy,delay` or `{queue: max}`."""
    env_copies: Count | None = None
    """Episodes played side by side. By default it suits the kind of environment."""
    env_workers: Count | None = None
    """Processes that step the copies. By default one, or one a core for a slow environment."""
