"""`estimate`: whether trained policies beat the logged behaviour, from logged episodes alone."""

import math
import os
import warnings
from collections.abc import Sequence
from typing import Any, Unpack

from scipy import stats

from marl_offline.console import progress_bar
from marl_offline.data.dataset import Dataset, DataSource
from marl_offline.data.io.loading import LoadOptions, load_dataset
from marl_offline.data.transforms.team_data import team_data
from marl_offline.errors import DataWarning, InputError
from marl_offline.estimation.choices import places_of
from marl_offline.estimation.config import EstimateConfig
from marl_offline.estimation.judge import judging
from marl_offline.estimation.overlap import was_trained_on
from marl_offline.estimation.verdicts import verdict_on
from marl_offline.keywords import EstimateKeywords
from marl_offline.policy import Policy, PolicySource, RunLike, load_policy
from marl_offline.settings import merge

MIN_EPISODES = 2


def estimate(
    runs: PolicySource | Sequence[PolicySource],
    data: DataSource,
    **options: Unpack[EstimateKeywords],
) -> list[dict[str, Any]]:
    """Estimate the gain over the logs of each policy, run or run folder, in the order given.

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
    rows: list[dict[str, Any]] = []
    with (
        judging(logs, config, config.threads) as judge,
        progress_bar("estimate", len(names)) as show,
    ):
        for policy, trained in zip(policies, seen, strict=True):
            rows.append(
                verdict_on(policy.fitted_to(logs.team), judge) | {"trained_on_data": trained}
            )
            show(len(rows), "")
    lows = [math.inf if row["gain_low"] is None else -row["gain_low"] for row in rows]
    ranks = stats.rankdata(lows, "min").tolist()
    return [
        {"run": name, "rank": int(rank)} | row
        for name, rank, row in zip(names, ranks, rows, strict=True)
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
    for name, policy in policies.items():
        try:
            places_of(policy.fitted_to(data.team), data)
        except InputError as error:
            raise InputError(f"{name} does not fit the data. {error}") from None
    return data
