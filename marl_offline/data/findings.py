"""What is odd about usable data. Each search reads the rows once, a chunk at a time."""

from hashlib import blake2b

import numpy as np

from marl_offline.data.building import masked_range
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.text import listed


def suspicious(data: Dataset) -> list[str]:
    searches = (_constant_columns, _duplicate_episodes, _idle_agents, _whole_actions, _outcomes)
    return [finding for search in searches for finding in search(data)]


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
    # Only episodes that share their length and return, or last observations, can be copies.
    marks = data.returns if data.has_rewards else data.observations[data.final_rows - 1].sum((1, 2))
    keys = data.lengths + 1j * marks
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    first_rows, firsts, copies = data.first_rows, dict[bytes, int](), []
    for episode in np.flatnonzero(sizes[groups] > 1).tolist():
        digest = blake2b(digest_size=16)
        for array in (data.observations, data.actions, data.rewards):
            digest.update(array[first_rows[episode] : data.final_rows[episode]].tobytes())
        if (first := firsts.setdefault(digest.digest(), episode)) != episode:
            copies.append((episode, first))
    if not copies:
        return []
    return [
        f"{len(copies):,} episodes are duplicates; the first is episode {copies[0][0]}, which "
        f"repeats episode {copies[0][1]}."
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
