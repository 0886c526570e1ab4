"""`estimate`: the returns of trained policies, from logged episodes alone."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Unpack, cast

import numpy as np
import torch
from scipy import stats

from marl_offline.algorithms import AlgorithmConfig
from marl_offline.console import progress_bar
from marl_offline.data.batching.rare_rewards import pool_rare_rewards
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import ROW_FIELDS, Dataset, DataSource, Ending
from marl_offline.data.io.loading import LoadOptions, load_dataset
from marl_offline.data.robust import longest_length
from marl_offline.data.transforms.team_data import team_data
from marl_offline.errors import DataWarning, InputError
from marl_offline.estimation.behaviour import Behaviour
from marl_offline.estimation.choices import as_seen_by, choices_of
from marl_offline.estimation.config import EstimateConfig
from marl_offline.estimation.fitted_q import FittedQ, FittedQConfig
from marl_offline.estimation.joint import JointLog
from marl_offline.estimation.model import ModelConfig, learned_model
from marl_offline.estimation.overlap import was_trained_on
from marl_offline.estimation.verdicts import verdicts
from marl_offline.keywords import EstimateKeywords
from marl_offline.policy import Policy, PolicySource, RunLike, load_policy
from marl_offline.settings import merge
from marl_offline.threads import run_threads

MIN_EPISODES = 10
MIN_STEPS, STEPS_PER_HORIZON = 2000, 20  # values travel back by about a step in five updates
TOGETHER = 4  # policies whose critics are stacked
FIXED: dict[str, Any] = {"optimiser": "adam", "schedule": "cosine", "activation": "silu"}
FIXED |= {"weight_decay": 0, "length_layer": False, "layer_norm": False}


def estimate(
    runs: PolicySource | Sequence[PolicySource],
    data: DataSource,
    **options: Unpack[EstimateKeywords],
) -> list[dict[str, Any]]:
    """Estimate the undiscounted team return of each policy, run or run folder, in the order given.

    `data` is a path or a `Dataset`, best of episodes that no policy was trained on.
    """
    config = EstimateConfig.parse(merge(options))
    sources: list[Any] = list(runs) if isinstance(runs, list | tuple) else [runs]
    sources = [(one.path or one.policy) if isinstance(one, RunLike) else one for one in sources]
    if not sources or not all(isinstance(one, str | os.PathLike | Policy) for one in sources):
        raise InputError(f"estimate takes run folders or policies, one or more, not {runs!r:.80}.")
    names = [f"policy {i}" if isinstance(s, Policy) else str(s) for i, s in enumerate(sources)]
    policies = [load_policy(source) for source in sources]
    logs = _loaded(data, config, dict(zip(names, policies, strict=True)))
    seen = [was_trained_on(logs, *pair) for pair in zip(policies, sources, strict=True)]
    if any(seen):
        warnings.warn(
            f"{sum(seen)} of {len(seen)} policies appear to have been trained on these episodes, "
            "which flatters those that overfit. Train with subset.holdout=0.2, and estimate with "
            "subset.holdout=0.2 subset.part=holdout.",
            DataWarning,
            stacklevel=2,
        )
    with torch.random.fork_rng([]), torch.no_grad(), run_threads(config.threads):
        rows = _estimates(
            [one.fitted_to(logs.team) for one in policies], JointLog(_within_horizon(logs)), config
        )
    ranks = stats.rankdata([-row["value"] for row in rows], "min").tolist()
    return [
        {"run": name, "rank": int(rank)}
        | row
        | {"data_return": logs.mean_return, "trained_on_data": trained}
        for name, rank, row, trained in zip(names, ranks, rows, seen, strict=True)
    ]


def _loaded(source: Any, config: EstimateConfig, policies: dict[str, Policy]) -> Dataset:
    """The logs of the policies' team, which may be one side of a game."""
    data = load_dataset(source, **{key: getattr(config, key) for key in LoadOptions.model_fields})
    data.require_rewards("estimate")
    for note in data.check():
        warnings.warn(note, DataWarning, stacklevel=3)
    first = next(iter(policies.values()))
    if first.origin.get("team") and set(first.team.names) < set(data.team.names):
        data = team_data(data, first.team.names, None)
    if data.episodes < MIN_EPISODES:
        raise InputError(
            f"estimate needs {MIN_EPISODES} episodes, and the data has {data.episodes}."
        )
    sample = data.take(np.arange(1))
    for name, policy in policies.items():
        try:
            as_seen_by(policy.fitted_to(data.team), sample)
        except InputError as error:
            raise InputError(f"{name} does not fit the data. {error}") from None
    return data


def _within_horizon(data: Dataset) -> Dataset:
    """The logs without glitched rewards, and with one or two long episodes timed out."""
    data, notes = pool_rare_rewards(data)
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)
    horizon = longest_length(data.lengths)
    if not (longer := data.lengths > horizon).any():
        return data
    kept = data.elapsed() <= horizon
    rows: dict[str, Any] = {
        name: array[kept] for name, array in data.arrays().items() if name in ROW_FIELDS
    }
    lengths, endings = (
        data.lengths.clip(max=horizon),
        np.where(longer, Ending.TIMEOUT, data.endings),
    )
    figures = {name: values[kept] for name, values in data.figures.items()}
    return build_dataset(data.team, lengths=lengths, endings=endings, figures=figures, **rows)


def _estimates(
    policies: list[Policy], log: JointLog, config: EstimateConfig
) -> list[dict[str, Any]]:
    steps, seed = config.steps or max(MIN_STEPS, STEPS_PER_HORIZON * log.horizon), config.seed
    shared = FIXED | config.model_dump(include={"hidden", "learning_rate"})
    members: dict[str, Any] = {
        "ensemble": config.ensemble,
        "batch_size": config.ensemble * config.batch_size,
    }
    rows: dict[int, dict[str, Any]] = {}
    with progress_bar("estimate", len(policies)) as show:
        cloning = AlgorithmConfig(
            **shared, batch_size=config.batch_size, steps=(min(steps, MIN_STEPS) + 1) // 2
        )
        behaviour = cast(Behaviour, log.fit(Behaviour, cloning, seed))
        behaviour.calibrate()
        model = None
        if config.model:
            modelling = ModelConfig(**FIXED | config.model.model_dump() | members)
            model = learned_model(log, modelling, seed)
        for group in _groups(policies):
            choices = [choices_of(policies[index], log.source, seed) for index in group]
            fitting = FittedQConfig(
                **shared | members, steps=steps, target_rate=0.2, choices=choices
            )
            critics = cast(FittedQ, log.fit(FittedQ, fitting, seed))
            rows |= zip(group, verdicts(choices, critics, behaviour, model, seed), strict=True)
            show(len(rows), "")
    return [rows[index] for index in range(len(policies))]


def _groups(policies: list[Policy]) -> Iterator[list[int]]:
    """Critics stack if their policies' memories are equally wide."""
    widths = [policy.recurrent_width for policy in policies]
    for width in sorted(set(widths)):
        alike = [index for index, own in enumerate(widths) if own == width]
        yield from (alike[first : first + TOGETHER] for first in range(0, len(alike), TOGETHER))
