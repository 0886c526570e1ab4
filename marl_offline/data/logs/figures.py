"""The figures that a mapping names, with gaps closed so that the team's mean stays true."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from marl_offline.data.figures import Reports, Rule, figure_name, team_mean
from marl_offline.data.logs.attendance import Attendance
from marl_offline.data.logs.filling import Filler
from marl_offline.data.logs.mapping import LogMapping, matching
from marl_offline.data.logs.rewards import LoggedRewards, true_rewards
from marl_offline.data.spaces import Array


def named_figures(mapping: LogMapping, available: Sequence[str]) -> Iterator[tuple[str, int, Rule]]:
    """Each figure's name, place and rule. Those that a pattern finds keep their own names."""
    for name, rule in (mapping.figures or {}).items():
        for index in matching(name, available):
            yield figure_name(available[index].strip() if "*" in name else name), index, rule


def known(values: Array, mapping: LogMapping) -> Array:
    return np.where(mapping.is_missing(values), np.nan, values)


def with_final(last: Array, final: Array, rule: Rule) -> Array:
    """A last step's value, given the one beside the final observation, as an outcome often is."""
    if rule in ("max", "min"):
        return (np.fmax if rule == "max" else np.fmin)(last, final)
    first, other = (final, last) if rule == "last" else (last, final)
    return np.where(np.isnan(first), other, first)


def true_figure(log: LoggedRewards, rule: Rule, attendance: Attendance, filler: Filler) -> Reports:
    """A sum is completed as rewards are. The other rules pass over what is missing."""
    values, acted = log.values, attendance.acted
    if np.isnan(values).all():
        filler.notes.append(f"The figure '{log.name}' has no values, and counts as 0.")
    elif rule == "sum":
        values = np.where(np.isnan(values).all(0), team_mean(values), values)
        empty = int((acted & np.isnan(values)).sum())
        if events := empty > acted.sum() / 2:
            values = np.where(acted & np.isnan(log.values), 0, log.values)
        if empty:
            verdict = "most of them, and count as 0" if events else "and are estimated"
            filler.notes.append(f"{empty:,} values of '{log.name}' are missing, {verdict}.")
        values = true_rewards(replace(log, values=values), attendance, Filler(filler.mapping))
    return Reports(values, rule)
