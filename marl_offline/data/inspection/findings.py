"""What is odd about usable data. Each search reads the rows once, a chunk at a time."""

from typing import Any

import numpy as np

from marl_offline.data.building.rows import masked_range
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.inspection.columns import Column
from marl_offline.data.text import listed
from marl_offline.data.transforms.copies import Copies

GLITCH_SPREADS = 100
LEAST_EXPLORATION = 0.05


def suspicious(data: Dataset) -> list[str]:
    searches = (_constant_columns, _duplicate_episodes, _idle_agents, _whole_actions, _outcomes)
    return [finding for search in searches for finding in search(data)]


def glitches(columns: list[Column]) -> list[str]:
    """One warning for far-out observations, and one each for actions, rewards and sentinels."""
    findings = []
    far = sorted(filter(_is_far_out, columns), key=_spreads_out, reverse=True)
    for field in dict.fromkeys(column["field"] for column in far):
        first, *_ = own = [column for column in far if column["field"] == field]
        findings.append(
            f"Some {field} lie far from all others, in {_names(own)}. The worst is "
            f"{first['worst']['value']:.8g} at {first['worst']['at']}, where the median is "
            f"{first['median']:.4g}. Check whether they are real."
        )
    if marked := [column for column in columns if column["sentinels"]]:
        values = sorted({value for column in marked for value in column["sentinels"]})
        shown = ", ".join(f"{value:.10g}" for value in values)
        findings.append(
            f"{shown} in {_names(marked)} may stand for a missing value. If so, add "
            f"'missing: [{shown}]' to the mapping."
        )
    return findings


def _spreads_out(column: Column) -> float:
    return abs(column["worst"]["value"] - column["median"]) / column["spread"]


def _is_far_out(column: Column) -> bool:
    return bool(column["worst"]) and _spreads_out(column) > GLITCH_SPREADS


def _names(columns: list[Column]) -> str:
    return listed(list(dict.fromkeys(f"'{column['name']}'" for column in columns)), 4)


def fixed_rules(exploration: list[dict[str, Any]]) -> list[str]:
    return [
        f"The logger explored too little: for {listed(group['agents'])}, a fixed rule of the "
        f"observation predicts {1 - group['unpredicted']:.1%} of held-out actions. Such data can "
        "be cloned, but hardly shows what other actions would earn. Log some random actions, "
        "such as one in ten."
        for group in exploration
        if group["unpredicted"] < LEAST_EXPLORATION
    ]


def _constant_columns(data: Dataset) -> list[str]:
    low, high = masked_range((data.observations[r], data.present[r]) for r in data.chunks())
    owners: dict[tuple[int, ...], list[str]] = {}
    for agent, constant in zip(data.team.agents, low == high, strict=True):
        if columns := np.flatnonzero(constant[: agent.observation.width]).tolist():
            owners.setdefault(tuple(columns), []).append(agent.name)
    return [
        f"Observation columns {listed(list(map(str, columns)))} of {listed(names)} are constant."
        for columns, names in owners.items()
    ]


def _duplicate_episodes(data: Dataset) -> list[str]:
    copies = Copies(data)
    repeats = np.flatnonzero(copies.families != np.arange(data.episodes))
    if not len(repeats):
        return []
    first, original = repeats[0], copies.families[repeats[0]]
    relation = "repeats" if copies.hashes[first] == copies.hashes[original] else "overlaps"
    return [
        f"{len(repeats):,} episodes are duplicates, whole or in part; the first is episode "
        f"{first}, which {relation} episode {original}."
    ]


def _idle_agents(data: Dataset) -> list[str]:
    active = np.any([data.acted(rows).any(0) for rows in data.chunks()], 0)
    idle = [data.team.names[index] for index in np.flatnonzero(~active)]
    return [f"These agents never act: {listed(idle)}."] * bool(idle)


def _whole_actions(data: Dataset) -> list[str]:
    continuous = data.team.action_kind == "continuous"
    if not continuous or any((data.actions[rows] % 1).any() for rows in data.chunks()):
        return []
    return ["All actions are whole numbers, but they are continuous by their declared type."]


def _outcomes(data: Dataset) -> list[str]:
    findings = []
    if data.has_rewards and not any(data.rewards[rows].any() for rows in data.chunks()):
        findings.append("Every reward is zero.")
    if (data.endings == Ending.CUT).all():
        findings.append("No episode is finished. If the task has a step limit, pass time_limit.")
    return findings
