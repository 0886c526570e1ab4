"""Rewards for agents that have none in a user's log, such that the team's mean stays true."""

from dataclasses import dataclass

import numpy as np

from marl_offline.data.building.endings import ONGOING
from marl_offline.data.logs.filling import Filler
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError

PLAUSIBLE = 10  # times the largest reward that followed a logged action


@dataclass
class LoggedRewards:
    name: str
    values: Array  # [step, agent], with NaN where there is no cell
    acted: Array  # [step, agent]
    watched: Array  # [step, agent]: has observations, but no action
    terminated: Array | None  # [step, agent]
    shared: bool
    lost: Array | bool = False  # [step]: took place, but has no rows


def true_rewards(log: LoggedRewards, ends: Array, filler: Filler) -> Array:
    """`[step, agent]` rewards, where an agent without one gets the mean of the others."""
    given = ~filler.mapping.is_missing(log.values)
    known = given & log.acted
    if known.all():
        return log.values
    _count_missing(log, log.acted & ~given, filler)
    episodes = np.append(0, np.cumsum(ends[:-1] != ONGOING))
    starts = np.flatnonzero(np.diff(episodes, prepend=-1))
    member = np.logical_or.reduceat(log.acted, starts)[episodes]
    known |= member & earned(log.values, given, log.acted, log.watched)
    if not log.shared and (ignored := given & ~known & (log.values != 0)).any():
        filler.notes.append(
            f"{ignored.sum():,} rewards of absent agents do not count. If all agents hold the "
            "team's reward, set shared_rewards."
        )

    with np.errstate(over="ignore"):  # as they will be stored; an overflow is refused later
        typical = _step_means(log.values.astype(np.float32), known, episodes)
    typical *= log.acted.any(1) | known.any(1) | log.lost
    rewards = np.where(known, log.values, typical[:, None])
    if log.shared:
        return rewards
    absent = ~known & ~log.acted
    if filler.mapping.absent_rewards == "zero":
        return np.where(absent & ~np.reshape(log.lost, (-1, 1)), 0, rewards)
    waiting = log.acted.sum(1).max() == 1 < member.sum(1).max()  # agents take turns
    idle = absent & member & (_left(log, starts[episodes]) | waiting)
    rewards[idle] = 0
    site = typical * (1 - idle.sum(1) / np.maximum(member.sum(1), 1))
    return np.where(member, rewards, site[:, None])


def earned(values: Array, given: Array, acted: Array, watched: Array) -> Array:
    """The rewards beside a missing action that are real, and no filler such as -999."""
    sizes = np.abs(np.where(given, values, 0))
    return given & watched & (sizes <= PLAUSIBLE * sizes[acted].max(initial=0))


def _count_missing(log: LoggedRewards, missing: Array, filler: Filler) -> None:
    due = log.acted
    if log.shared:
        due = log.acted.max(1, keepdims=True)
        missing = due & (missing == log.acted).all(1, keepdims=True)
    if missing.sum() > due.sum() / 2:
        raise InputError(
            f"'{log.name}' is missing after most actions. Write 0 where nothing was earned, or "
            "set shared_rewards if one agent's row holds the team's reward."
        )
    filler.count(log.name, np.nonzero(missing)[0])


def _step_means(values: Array, known: Array, episodes: Array) -> Array:
    """The mean known reward of each step, or else of its episode, or else of the log."""
    counts = known.sum(1)
    means = np.where(known, values, 0).sum(1, dtype=float) / np.maximum(counts, 1)
    steps = np.bincount(episodes, counts > 0)
    overall = means.sum() / max(steps.sum(), 1)
    usual = np.where(steps > 0, np.bincount(episodes, means) / np.maximum(steps, 1), overall)
    return np.where(counts > 0, means, usual[episodes])


def _left(log: LoggedRewards, starts: Array) -> Array:
    """Where the last that an agent logged in its episode was its own `terminated`."""
    if log.terminated is None:
        return np.zeros_like(log.acted)
    steps = np.arange(len(starts))[:, None]
    over = (log.terminated | ~log.acted).all(1, keepdims=True)  # the whole team's flag
    own = log.terminated & (log.acted | ~over)
    flagged, acted = (
        np.maximum.accumulate(np.where(flags, steps, -1), 0) for flags in (own, log.acted)
    )
    return (flagged >= acted) & (flagged >= starts[:, None])
