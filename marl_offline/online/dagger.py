"""DAgger (Ross et al., 2011): clone an expert in the states that the learner itself reaches.

The expert plays the opening episodes. After those the learner plays, and the expert only says
what it would have done, which is the paper's β_i = 1[i = 1].
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset, DataSource
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError
from marl_offline.files import PathLike, expanded
from marl_offline.keywords import UNSET, ConfigSource, EnvSource, given
from marl_offline.online.config import DaggerConfig
from marl_offline.online.trainer import OnlineTrainer, opened
from marl_offline.plugins import import_named
from marl_offline.policy import PolicySource
from marl_offline.rollout.behaviours import BehaviourFactory, find_behaviour, policy_behaviour
from marl_offline.rollout.environments.interface import Behaviour, Frame
from marl_offline.rollout.environments.opening import Environment
from marl_offline.rollout.episodes import Rows
from marl_offline.rollout.stores import joined
from marl_offline.settings import merge, read_config
from marl_offline.training.config import Config
from marl_offline.training.runs.folder import RunFolder
from marl_offline.training.runs.inputs import Inputs
from marl_offline.training.runs.launch import (
    Run,
    folder_at,
    launch,
    recorded_path,
    recorded_settings,
)


def dagger(
    config: ConfigSource | None = None,
    *,
    expert: PolicySource | Callable[..., Any] = UNSET,
    env: EnvSource = UNSET,
    data: DataSource | None = UNSET,
    out: PathLike | None = UNSET,
    steps: int = UNSET,
    seed: int = UNSET,
    **options: Any,
) -> Run:
    """Clone `expert` in `env`. Keywords override `config`, a YAML file or a dict.

    `expert` is a script of the task, a run, a policy, a function from observations to actions, or
    `module:function`. `data` adds logged demonstrations. With `out`, the run is kept in that
    folder, and repeating the call continues it. `options` are those of `train` for `bc`, and those
    that docs/options.md lists for runs in an environment.
    """
    keywords = given(expert=expert, env=env, data=data, out=out, steps=steps, seed=seed)
    values = merge(read_config(config), keywords, options)
    source, env, expert, out = (values.pop(key, None) for key in ("data", "env", "expert", "out"))
    parsed = Config.parse(values, DaggerConfig)
    if expert is None:
        raise InputError("The setting 'expert' is required: a script, a run folder or a function.")
    if parsed.run.algo != "bc":
        raise InputError(f"dagger trains bc, not {parsed.run.algo}.")
    if parsed.learning.last_action:
        raise InputError("dagger stores the expert's actions, so it cannot use last_action.")
    asked, folder = recorded_settings(parsed, source, env), folder_at(out)
    with opened(source, parsed, env) as (logged, environment):
        advice, record = find_behaviour(_imported(expert), environment)
        asked["expert"] = recorded_path(expert)
        identity = record.get("behaviour_sha256", record["behaviour"])
        inputs = Inputs(logged, f"{identity} {{}}", "the data or of the expert")
        build = partial(Dagger, advice, environment=environment, folder=folder, logged=logged)
        return launch(parsed, asked, folder, inputs, build)


def _imported(expert: Any) -> Any:
    if not isinstance(expert, str) or ":" not in expert or expanded(expert).exists():
        return expert
    module, _, name = expert.partition(":")
    try:
        return attrgetter(name)(import_named(module))
    except (AttributeError, InputError) as error:
        raise InputError(f"Cannot load the expert {expert}: {error}") from error


class Dagger(OnlineTrainer):
    def __init__(
        self,
        expert: BehaviourFactory,
        config: Config,
        settings: dict[str, Any],
        environment: Environment,
        folder: RunFolder | None,
        logged: Dataset | None,
    ) -> None:
        self.expert = expert
        super().__init__(config, settings, environment, folder, logged)

    def _opening_behaviour(self) -> BehaviourFactory:
        return self.expert

    def _next_round(self) -> Rows:
        learner, labels = policy_behaviour(self.policy(), self.environment), list[Array]()

        def begin() -> Behaviour:
            expert, own = self.expert(), learner()
            labels.clear()

            def act(frame: Frame, running: Array, rng: np.random.Generator) -> Array:
                labels.append(expert(frame, running, rng))
                return own(frame, running, rng)

            return act

        return joined([replace(wave, actions=labels).rows() for wave in self._waves(begin)])
