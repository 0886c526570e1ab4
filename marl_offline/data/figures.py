"""Figures: numbers beside the reward, such as costs and wins, that add up over an episode.

They are laid out as rewards are, `[row, agent]`, and the team's is the mean over its agents.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from marl_offline.data.spaces import Array
from marl_offline.errors import InputError, unknown

Rule = Literal["sum", "last", "mean", "max", "min"]  # how an episode combines its steps' values
WON, WIN_RATE = "won", "win_rate"
PREFIX = "figures/"  # sets a figure apart among a run's metrics, or a dataset's arrays
WELL_KNOWN: dict[str, Rule] = {
    WON: "last",
    "battle_won": "last",
    "is_success": "last",
    "success": "max",
    "cost": "sum",
}


class Reports(NamedTuple):
    """A figure as it was logged."""

    values: Array  # [step, agent], or [step, 1] for the team; NaN where there is none
    rule: Rule


def figure_name(key: str) -> str:
    """What a key or column is called as a figure. A well-known one has a single spelling."""
    plain = re.sub(r"[\s_-]+", "_", key.strip().lower())
    return WON if plain == "battle_won" else plain if plain in WELL_KNOWN else key


def figure_rows_of(figures: Mapping[str, Array], key: str) -> Array:
    """The figure that a setting names."""
    if not figures:
        raise InputError(
            f"The data has no figure '{key}', nor any other. List its column under 'figures' in "
            "the mapping."
        )
    if figure_name(key) not in figures:
        raise unknown("figure", key, figures)
    return figures[figure_name(key)]


def usual_rule(key: str) -> Rule:
    return WELL_KNOWN.get(figure_name(key), "sum")


def _with_rules(value: Any) -> Any:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",")]
    if isinstance(value, list | tuple):
        return {str(name): usual_rule(str(name)) for name in value}
    return value


Rules = Annotated[dict[str, Rule], BeforeValidator(_with_rules)]  # or just the names


def stored_figures(
    read: Callable[[str], Array | None], steps: int, agents: int
) -> dict[str, Reports]:
    """The well-known figures of a file. Whatever else bears such a name is passed over."""
    found = {}
    for key, rule in WELL_KNOWN.items():
        with suppress(InputError):
            values = read(key)
            if values is None or values.dtype.kind not in "biuf" or len(values) != steps:
                continue
            if values.size in (steps, steps * agents):
                values = np.where(np.isfinite(values), values, np.nan)
                found[figure_name(key)] = Reports(values.reshape(steps, -1), rule)
    return found


def team_mean(values: Array) -> Array:
    """`[step, 1]` over the agents that report, and NaN where none does."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, 1, keepdims=True) / (~np.isnan(values)).sum(1, keepdims=True)


def combined(values: Array, lengths: Array, rule: Rule) -> Array:
    """`[episode, agent]` from `[step, agent]`. NaN stands for no report, in both."""
    starts, reported = np.cumsum(lengths) - lengths, ~np.isnan(values)
    if rule in ("max", "min"):
        return (np.fmax if rule == "max" else np.fmin).reduceat(values, starts)
    counts = np.add.reduceat(reported, starts, dtype=int)
    if rule == "last":
        steps = np.maximum.reduceat(reported * np.arange(len(values))[:, None], starts)
        result = np.take_along_axis(values, steps, 0)
    else:
        result = np.add.reduceat(np.where(reported, values, 0), starts, dtype=float)
        result /= counts.clip(min=1) if rule == "mean" else 1
    return np.where(counts > 0, result, np.nan)


def as_rows(values: Array, lengths: Array, rule: Rule) -> Array:
    """`[row, agent]` that add up to each episode's figure, from `[step, agent]` reports.

    Under `sum`, a missing report is 0. Any other rule gives one value, which the last step holds,
    and an agent that never reported takes the mean of those that did.
    """
    ends = np.cumsum(lengths)
    if rule == "sum":
        return np.insert(np.where(np.isnan(values), 0, values), ends, 0, axis=0)
    own = combined(values, lengths, rule)
    usual = np.where(np.isnan(own).all(1, keepdims=True), 0, team_mean(own))
    rows = np.zeros((len(values) + len(lengths), values.shape[1]))
    rows[ends + np.arange(len(lengths)) - 1] = np.where(np.isnan(own), usual, own)
    return rows


def figure_rows(figures: Mapping[str, Reports], lengths: Array) -> dict[str, Array]:
    return {name: as_rows(values, lengths, rule) for name, (values, rule) in figures.items()}


def team_totals(rows: Array, lengths: Array) -> Array:
    """`[episode]` from `[row, agent]`."""
    return np.add.reduceat(rows.mean(1, dtype=float), np.cumsum(lengths + 1) - lengths - 1)


def summary(episodes: Mapping[str, Array]) -> dict[str, Any]:
    """The means of `[episode]` figures as results give them: `win_rate`, and other `figures`."""
    means = {name: float(values.mean()) for name, values in episodes.items() if len(values)}
    wins = {WIN_RATE: means.pop(WON)} if WON in means else {}
    return wins | ({"figures": means} if means else {})


def metrics_in(result: Mapping[str, Any]) -> dict[str, float]:
    """The `summary` within a result, under the names that it has among a run's metrics."""
    wins = {WIN_RATE: result[WIN_RATE]} if WIN_RATE in result else {}
    return wins | {PREFIX + name: mean for name, mean in result.get("figures", {}).items()}


def is_figure(metric: str) -> bool:
    return metric == WIN_RATE or metric.startswith(PREFIX)
