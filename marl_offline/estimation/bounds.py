"""A policy's gain over the logged behaviour, with an interval that allows for the model's error.

The policy's imagined episodes can be set against two things: the same episodes played by a clone
of the logger, and the logged episodes themselves. The first cancels the model's bias, and the
second does not depend on the clone. The estimate is the first, moved halfway to the second where
they differ by more than chance. The interval covers both, with their sampling errors. Two things
widen it further:

- A step beyond the logs may have earned as little or as much as any logged stretch of steps.
- An error of the model that lasts from step to step may be there at every step.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.estimation.logs import logged_totals, step_values
from marl_offline.estimation.simulator import Played

CONFIDENCE = 0.975  # of each end of an interval
STRETCH = 8  # steps


@dataclass(frozen=True)
class Gains:
    """Arrays hold the reward, and then each figure."""

    logged: Array
    baseline: Array  # what the gains count from, which is `logged` up to chance
    gain: Array
    low: Array
    high: Array
    doubts: dict[str, float]  # what each cause takes off the reward's lower end


def reach(values: Array) -> Array:
    """Half the interval of a mean over the first axis."""
    count = len(values)
    return stats.t.ppf(CONFIDENCE, count - 1) * values.std(0, ddof=1) / count**0.5


def _imagined_reach(values: Array) -> Array:
    """Of `[member, episode, ...]` values. Each member stands for another draw of the logs."""
    members = stats.norm.ppf(CONFIDENCE) * values.mean(1).std(0, ddof=1)
    return np.hypot(members, reach(values.mean(0)))


def _sustained(data: Dataset) -> Array:
    """`[2, quantity]`: the least and the most that the team got for a step, over a stretch."""
    steps = np.stack([values[data.is_step].mean(1, dtype=float) for values in step_values(data)], 1)
    length, sums = min(STRETCH, int(data.lengths.mean())), np.pad(steps.cumsum(0), [(1, 0), (0, 0)])
    means = (sums[length:] - sums[:-length]) / length
    return np.stack([means.min(0), means.max(0)])


def gains_of(
    own: Played, clone: Played, data: Dataset, untried: float, lasting_errors: Array
) -> Gains:
    """`untried` is the share of the policy's choices that the logs never showed."""
    episodes = logged_totals(data).mean(1)
    logged, paired = episodes.mean(0), own.team - clone.team
    gains = np.stack([paired.mean((0, 1)), own.team.mean((0, 1)) - logged])
    reaches = np.stack(
        [_imagined_reach(paired), np.hypot(_imagined_reach(own.team), reach(episodes))]
    )
    low, high = (gains - reaches).min(0), (gains + reaches).max(0)
    gap, chance = gains[1] - gains[0], np.hypot(reach(episodes), reach(clone.team.mean(0)))
    gap -= gap.clip(-chance, chance)
    gain, baseline = gains[0] + gap / 2, clone.team.mean((0, 1)) - gap

    length, (worst, best) = own.steps.mean(), _sustained(data)
    usual = own.team.mean((0, 1)) / length
    novel = length * max(own.distrust - clone.distrust, untried)
    below = novel * (usual - worst).clip(min=0)
    above = novel * (best - usual).clip(min=0)
    bias, apart = length * lasting_errors, abs(gap[0]) / 2
    doubts = {
        "sampling": gain[0] - low[0] - apart,
        "mismatch": apart + bias[0],
        "novelty": below[0],
    }
    ends = (low - below - bias, high + above + bias)
    return Gains(
        logged, baseline, gain, *ends, {cause: float(size) for cause, size in doubts.items()}
    )
