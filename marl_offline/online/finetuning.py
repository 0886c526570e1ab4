"""`finetune`: a trained run goes on in an environment, on new and logged episodes together."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

from marl_offline.algorithms import find_algorithm, name_algorithm
from marl_offline.algorithms.config import CriticConfig
from marl_offline.data.batching.sampling import Windows
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.dataset import Dataset, DataSource
from marl_offline.data.transforms.alignment import Alignment
from marl_offline.errors import DataWarning, InputError
from marl_offline.files import PathLike
from marl_offline.keywords import UNSET, EnvSource, given
from marl_offline.online.config import FinetuneConfig
from marl_offline.online.trained import TrainedRun
from marl_offline.online.trainer import OnlineTrainer, opened
from marl_offline.own_modules import import_modules, import_parts
from marl_offline.rollout.behaviours import BehaviourFactory, policy_behaviour
from marl_offline.rollout.environments.opening import Environment
from marl_offline.rollout.evaluation import reusable_options
from marl_offline.rollout.exploring import exploring
from marl_offline.settings import merge
from marl_offline.training.config import Config
from marl_offline.training.fitting import reads_rewards
from marl_offline.training.runs.folder import RunFolder
from marl_offline.training.runs.inputs import Inputs
from marl_offline.training.runs.launch import Run, folder_at, launch, recorded_settings
from marl_offline.training.runs.values import require_critic

RATE_FACTOR = 0.25  # a run ends at a low rate, and its full one would shake what it has learned


def finetune(
    run: Run | PathLike,
    env: EnvSource | None = None,
    *,
    data: DataSource | None = UNSET,
    out: PathLike | None = None,
    steps: int = UNSET,
    seed: int = UNSET,
    logged_share: float = UNSET,
    **options: Any,
) -> Run:
    """Continue the run in the folder `run`, which is left as it is, for `steps` more updates.

    Its settings and data are the defaults. With `out`, the new run is kept in that folder, and
    repeating the call continues it. `logged_share` of each batch comes from the data. `options`
    are those of `train`, and those that docs/options.md lists for runs in an environment.
    """
    overrides = merge(given(data=data, steps=steps, seed=seed, logged_share=logged_share), options)
    import_modules(overrides.pop("modules", None))
    import_parts(overrides)
    start = TrainedRun(run)
    if not issubclass(start.algorithm.Config, CriticConfig):
        raise InputError(f"finetune needs a critic, and {start.algorithm.name} has none.")
    values = merge(_defaults(start), reusable_options(start.policy, env, overrides), overrides)
    source, folder = values.pop("data"), folder_at(out)
    if folder and folder.path.resolve().is_relative_to(start.path.resolve()):
        raise InputError(f"finetune leaves {start.path} as it is. Choose an 'out' outside it.")
    if find_algorithm(name_algorithm(values["algo"])) is start.algorithm:
        values["algo"] = start.settings["algo"]  # under whichever name
    _refuse_changes(start, values, ["algo"])  # first, since the other settings are its own
    config = Config.parse(values, FinetuneConfig)
    _refuse_changes(start, config.values(), config.learning.fixed_options())
    source = _logged_source(start, source, config.values()["logged_share"])
    asked = recorded_settings(config, source, env)

    with opened(source, config, env) as (logged, environment):
        if logged and reads_rewards(config.algorithm):
            logged.require_rewards(config.algorithm.name)
        name = "the data or of the run that it starts from"
        inputs = Inputs(logged, f"{start.fingerprint()} {{}}", name)
        build = partial(Finetuning, start, environment=environment, folder=folder, logged=logged)
        return launch(config, asked, folder, inputs, build)


def _defaults(start: TrainedRun) -> dict[str, Any]:
    own = {key: start.settings[key] for key in ("algo", "seed", "data")}
    values = start.learning | own | start.loading
    if "logged_share" not in start.settings:  # a run that was fine-tuned has the lower rates
        rates = (key for key, rate in values.items() if key.endswith("learning_rate") and rate)
        values |= {key: values[key] * RATE_FACTOR for key in rates}
    if start.algorithm.learns_from == "latest_play":
        values["logged_share"] = 0
    return values | {"store_state": start.alignment.needs_state}


def _refuse_changes(start: TrainedRun, values: dict[str, Any], fixed: list[str]) -> None:
    for key in fixed:
        if key in start.settings and values.get(key) != start.settings[key]:
            raise InputError(f"{key} is {start.settings[key]!r} in the run, and cannot change.")


def _logged_source(start: TrainedRun, source: Any, share: float) -> Any:
    paths = source if isinstance(source, list | tuple) else [source]
    unknown = any(path is None for path in paths)
    if start.algorithm.learns_from == "demonstrations" and (unknown or not share):
        raise InputError(
            f"{start.algorithm.name} needs its demonstrations. Set data and logged_share."
        )
    if not share:
        return None
    if unknown:
        if "experience" not in start.header:
            message = "The run has no path for its data, so it learns from new episodes alone."
            warnings.warn(f"{message} Pass data to mix it in.", DataWarning, stacklevel=3)
        return None
    for path in paths if source is start.settings["data"] else ():
        if Path(path).is_absolute() and not Path(path).exists():
            raise InputError(
                f"The run's data is no longer at {path}. Give its place as data=PATH, or do "
                "without it by logged_share=0."
            )
    return source


class Finetuning(OnlineTrainer):
    options: FinetuneConfig

    def __init__(
        self,
        start: TrainedRun,
        config: Config,
        settings: dict[str, Any],
        environment: Environment,
        folder: RunFolder | None,
        logged: Dataset | None,
    ) -> None:
        self.start = start
        super().__init__(config, settings, environment, folder, logged)
        for data in filter(None, (self.opening, logged)):
            require_critic(self.learner, self.alignment, data.state, "finetune")
        start.copy_into(self.learner)
        self.learner.sentinels = start.policy.sentinels

    def _opening_behaviour(self) -> BehaviourFactory:
        policy = exploring(self.start.policy, self.options.random_actions)
        return policy_behaviour(policy, self.environment)

    def _alignment(self) -> Alignment:
        return self.start.alignment

    def _measures(self, data: Dataset) -> tuple[Scaling, Windows]:
        return self.start.policy.scaling, self.start.windows(data, self.config.learning)

    def _due(self, period: str) -> bool:
        return super()._due(period) or (period == "eval_every" and not self.learner.step)

    def result(self) -> dict[str, Any]:
        return super().result() | {"start_return": self.history[0]["mean_return"]}
