"""What an agent would have earned: its own level, moved by what the others earned at that step."""

from collections.abc import Sequence

import numpy as np

from marl_offline.data.spaces import Array

MOST_ROUNDS = 50
SETTLED = 1e-7  # of the mean size of a reward
LEAST_STEPS = 8  # beside others, to measure how far an agent follows them


def expected_rewards(
    values: Array, known: Array, places: Sequence[Array], episodes: Array
) -> Array:
    """`[step, agent]`. A level is measured at the narrowest of `places` where the agent has one."""
    values, places = np.where(known, values, 0.0), (np.zeros_like(episodes), *places)
    usual = np.full(values.shape, values.sum() / max(known.sum(), 1))
    for labels in (*places, episodes):
        usual = _means(values, known, labels, usual)
    if known.sum(1).max() < 2:
        return usual
    levels = np.zeros_like(values)
    for labels in places:
        levels = _fitted_levels(values, known, labels, levels)
    swings = (values - levels) * known
    others = known.sum(1, keepdims=True) - known
    centre = _means(_step_means(swings, known), known.max(1, keepdims=True), places[-1], 0)
    theirs = (swings.sum(1, keepdims=True) - swings) / np.maximum(others, 1) - centre
    noise = SETTLED * np.abs(values).max()
    followed = _followed(swings - centre, theirs, known & (others > 0), noise)
    return np.where(others > 0, levels + centre + followed, usual)


def _fitted_levels(values: Array, known: Array, labels: Array, levels: Array) -> Array:
    """Least squares for a reward as its agent's level plus a swing that its step gives to all."""
    settled = SETTLED * np.abs(values[known]).mean()
    for _ in range(MOST_ROUNDS):
        swings = values - levels
        change = _means(swings - _step_means(swings, known), known, labels, 0)
        levels = levels + change
        if np.abs(change).max() <= settled:
            break
    return levels


def _followed(own: Array, theirs: Array, paired: Array, noise: float) -> Array:
    """Each agent's swing, by regression on the others'. Without evidence, it is the same."""
    own, seen = own * paired, theirs * paired
    power = (seen**2).sum(0)
    measured = (np.abs(seen) > 10 * noise).sum(0) >= LEAST_STEPS
    slopes = np.where(measured, (own * seen).sum(0) / np.where(measured, power, 1), 1)
    reach = np.maximum(np.abs(own).max(0), np.abs(theirs))  # a rare loss is never magnified
    return np.clip(slopes * theirs, -reach, reach)


def _step_means(values: Array, known: Array) -> Array:
    return (values * known).sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1)


def _means(values: Array, known: Array, labels: Array, default: Array | float) -> Array:
    """For each cell, the mean of the known ones in its column that have its label."""
    cells = labels[:, None] * values.shape[1] + np.arange(values.shape[1])
    sums, counts = (np.bincount(cells.ravel(), own.ravel()) for own in (values * known, known))
    return np.where(counts[cells] > 0, (sums / np.maximum(counts, 1))[cells], default)
