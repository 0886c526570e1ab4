"""`train`: from settings and data to a run folder and a policy."""

import warnings
from typing import Any

from marl_offline.errors import DataWarning, InputError
from marl_offline.files import PathLike
from marl_offline.settings import merge, read_yaml
from marl_offline.training.config import Config
from marl_offline.training.fitting import refuse_other_actions
from marl_offline.training.learner import Learner
from marl_offline.training.runs.inputs import Inputs
from marl_offline.training.runs.launch import Run, folder_at, launch, recorded_settings
from marl_offline.training.runs.preparation import prepared, require_environment
from marl_offline.training.runs.trainer import Trainer


def train(config: PathLike | None = None, **overrides: Any) -> Run:
    """Train a team on logged episodes. Settings come from a YAML file, then from keywords.

    `data` is a path or a `Dataset`. With `out`, the run is kept in that folder, and repeating the
    call continues it. With `env`, the final policy is evaluated.
    """
    values = merge(read_yaml(config) if config else {}, overrides)
    source, env, out = (values.pop(key, None) for key in ("data", "env", "out"))
    parsed = Config.parse(values)
    if source is None:
        raise InputError("The setting 'data' is required: the path of a dataset.")
    require_environment(parsed.run, env)
    asked, folder = recorded_settings(parsed, source, env), folder_at(out)

    with prepared(source, parsed.run, env, any_size=parsed.learning.any_size) as (
        data,
        environment,
    ):
        refuse_other_actions(parsed.algorithm, data)
        if parsed.algorithm.learns_from in ("replay", "latest_play"):
            message = (
                f"{parsed.run.algo} is made for train-online, and on logs alone nothing keeps it "
                "from actions that the data lacks."
            )
            warnings.warn(message, DataWarning, stacklevel=2)

        def build(config: Config, settings: dict[str, Any]) -> Trainer:
            learner = Learner(config.algorithm, config.learning, data, settings["device"])
            return Trainer(learner, settings, environment, folder)

        return launch(parsed, asked, folder, Inputs(data), build)
