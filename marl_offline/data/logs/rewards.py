"""Rewards for agents that have none in a user's log, such that the team's mean stays true."""

from dataclasses import dataclass

import numpy as np

from marl_offline.data.logs.attendance import Attendance
from marl_offline.data.logs.filling import Filler
from marl_offline.data.logs.levels import expected_rewards
from marl_offline.data.logs.mapping import SENTINEL
from marl_offline.data.spaces import Array
from marl_offline.data.validation import LARGEST_VALUE
from marl_offline.errors import InputError

USUAL = 10  # times the largest reward that followed a logged action


@dataclass
class LoggedRewards:
    name: str
    values: Array  # [step, agent], with NaN where there is no cell
    watched: Array  # [step, agent]: has observations, but no action
    shared: bool
    lost: Array | bool = False  # [step]: took place, but has no rows


def true_rewards(log: LoggedRewards, attendance: Attendance, filler: Filler) -> Array:
    """`[step, agent]`. A lost reward is estimated, and an empty place gets the others' mean."""
    acted, member = attendance.acted, attendance.member
    given = ~filler.mapping.is_missing(log.values)
    known = given & acted
    if known.all():
        return log.values
    _count_missing(log, acted, given, filler)
    known |= member & earned(log.values, given, acted, log.watched)
    filler.notes += _notes(log, attendance, given, known)

    sound = known & (np.abs(log.values) < LARGEST_VALUE)  # others are refused later, by place
    values = np.where(sound, log.values, 0).astype(np.float32).astype(float)  # as they are stored
    expected = expected_rewards(values, sound, attendance.places, attendance.episodes)
    took_place = (acted | known).max(1) | log.lost
    rewards = np.where(sound, values, expected * took_place[:, None])
    if log.shared:
        rewards[:] = _team_means(rewards, np.where(known.any(1, keepdims=True), known, True))
    elif filler.mapping.absent_rewards == "zero":
        rewards *= known | acted | (member & np.reshape(log.lost, (-1, 1)))
    else:
        rewards *= known | ~attendance.idle
        rewards = np.where(member, rewards, _team_means(rewards, member))
    return np.where(known, log.values, rewards)


def earned(values: Array, given: Array, acted: Array, watched: Array) -> Array:
    """The rewards beside a missing action, without those that are far out and codes like -999."""
    far = watched & _far_out(values, given, acted)
    codes = [
        value
        for value in np.unique(values[far]).tolist()
        if SENTINEL.fullmatch(f"{value:.10g}") or abs(value) >= LARGEST_VALUE
    ]
    return given & watched & ~np.isin(values, codes)


def _far_out(values: Array, given: Array, acted: Array) -> Array:
    sizes = np.abs(np.where(given, values, 0), dtype=float)
    return sizes > USUAL * sizes[acted].max(initial=0)


def _team_means(rewards: Array, counted: Array) -> Array:
    return (rewards * counted).sum(1, keepdims=True) / np.maximum(counted.sum(1, keepdims=True), 1)


def _notes(log: LoggedRewards, attendance: Attendance, given: Array, known: Array) -> list[str]:
    notes, beside = [], given & log.watched & attendance.member
    far = known & _far_out(log.values, given, attendance.acted)
    for which, verdict in (
        (far, "are far larger than the others, and count in full"),
        (beside & ~known, "look like codes, and do not count"),
    ):
        if which.any():
            notes.append(
                f"{which.sum():,} rewards beside a missing action, such as "
                f"{log.values[which][0]:g}, {verdict}. List values that stand for a missing one "
                "under the mapping's 'missing'."
            )
    if not log.shared and (ignored := given & ~known & ~beside & (log.values != 0)).any():
        notes.append(
            f"{ignored.sum():,} rewards of absent agents do not count. If all agents hold the "
            "team's reward, set shared_rewards."
        )
    return notes


def _count_missing(log: LoggedRewards, acted: Array, given: Array, filler: Filler) -> None:
    due, missing = acted, acted & ~given
    if log.shared:
        due = acted.max(1, keepdims=True)
        missing = due & (missing == acted).all(1, keepdims=True)
    if missing.sum() > due.sum() / 2:
        raise InputError(
            f"'{log.name}' is missing after most actions. Write 0 where nothing was earned, or "
            "set shared_rewards if one agent's row holds the team's reward."
        )
    filler.count(log.name, np.nonzero(missing)[0])
