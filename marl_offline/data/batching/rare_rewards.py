"""Rewards far beyond the others, turned into what a step could expect of them.

A loss of 1,000 at one step in 200 is a cost of 5 for each such step. The true values are the same
for either, but the spike drowns every other signal. So a tree finds the steps that share a risk,
splitting only on significant evidence, and each leaf's steps share its losses in full. An outlier
stays where it is if its place is predictable. One that stands alone and unexplained is set aside.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from marl_offline.data.dataset import Dataset
from marl_offline.data.robust import BULK, FENCE, LEAST_EVENTS, SAMPLE_VALUES, Bulk, spaced_rows
from marl_offline.data.spaces import Array

SIGNIFICANCE = 0.05
BINS = 16
MAX_NOTES = 3
MAX_DEPTH = 12
SAMPLE_ROWS, MAX_PROBES, NEIGHBOURS = (2000, 20_000), 500, 10


def pool_rare_rewards(data: Dataset, isolated: bool = False) -> tuple[Dataset, list[str]]:
    """The data as critics learn from it, and notes on the outliers that nothing explains.

    An `isolated` agent's rewards are explained by its own observations and actions alone.
    """
    rewards, notes = data.rewards, []
    for agent in range(len(data.team)):
        own = data.rewards[:, agent]
        if not isolated and agent and np.array_equal(own, data.rewards[:, agent - 1]):
            if rewards is not data.rewards:  # a copy of the team's reward
                rewards[:, agent] = rewards[:, agent - 1]
            continue
        paid = data.is_step & (data.present[:, agent] | (own != 0))
        rows = np.flatnonzero(paid)
        circumstances = Circumstances(
            data, rows, slice(agent, agent + 1) if isolated else slice(None)
        )
        if len(rows) and (found := _pooled(own[rows].astype(float), circumstances)):
            rewards = np.array(rewards) if rewards is data.rewards else rewards
            rewards[rows, agent] = found[0]
            notes += [_note(data, rows[events], own) for events in found[1]]
    if rewards is data.rewards:
        return data, []
    return data.changed(rewards=rewards), notes[:MAX_NOTES]


def _pooled(rewards: Array, circumstances: "Circumstances") -> tuple[Array, list[Array]] | None:
    """The new rewards and the unexplained events, if outliers make most of the variance."""
    bulk = Bulk.of(rewards[:, None])
    usual = bulk.holds(rewards)
    excess = np.where(usual, 0, rewards - rewards[usual].mean())
    # Where the others are all alike, a lone reward is the only signal.
    if not 0 < rewards[usual].var() * usual.sum() < np.square(excess).sum():
        return None
    pooled, unexplained = rewards - excess, []
    for events in _by_size(excess):
        amounts = np.zeros_like(excess)
        amounts[events] = excess[events]
        leaves = _leaves(circumstances, np.arange(len(rewards)), np.abs(amounts))
        risky = [leaf for leaf in leaves if 0 < np.mean(amounts[leaf] != 0) <= 1 - BULK]
        if _clustered(circumstances, risky, amounts != 0):
            risky = []
        for leaf in risky:
            whole = len(leaf) == len(rewards)
            unexplained += [events] * whole
            amounts[leaf] = 0 if whole and len(events) < LEAST_EVENTS else amounts[leaf].mean()
        pooled += amounts
    return pooled, unexplained


def _note(data: Dataset, rows: Array, rewards: Array) -> str:
    found = f"The reward of {rewards[rows[-1]]:g} at {data.locate(rows[-1])}"
    if len(rows) < LEAST_EVENTS:
        return f"{found} is far from the others and unexplained, so it is left out as a glitch."
    return (
        f"{found} and {len(rows) - 1:,} like it are far from the others and unexplained, so all "
        "steps share them. If they stand for missing values, declare that in the mapping."
    )


def _by_size(excess: Array) -> Iterator[Array]:
    """Outliers of one sign, parted wherever the next is far larger."""
    for sizes in (excess, -excess):
        events = np.flatnonzero(sizes > 0)
        events = events[np.argsort(sizes[events])]
        if len(events):
            yield from np.split(
                events, 1 + np.flatnonzero(sizes[events[1:]] > FENCE * sizes[events[:-1]])
            )


@dataclass(frozen=True)
class Circumstances:
    """What is known of some steps: the actions, and then where they were taken and led to."""

    data: Dataset
    rows: Array
    agents: slice

    def actions(self, steps: Array) -> Array:
        """`[step, column]`, with a flag for each choice of a discrete action that has over two."""
        stored = self.data.actions[self.rows[steps], self.agents]
        choices = self.data.team.action_slots().shape[1] // stored.shape[-1]
        flags = stored[..., None] == np.arange(choices) if choices > 2 else stored
        return flags.reshape(len(steps), -1)

    def states(self, steps: Array) -> Array:
        data, rows, agents = self.data, self.rows[steps], self.agents
        last = ~data.is_step[rows + 1, None]
        parts = [data.observations[rows, agents], data.terminals[rows, agents], last]
        parts.append(data.observations[rows + 1, agents])
        if data.state is not None and agents == slice(None):
            parts.append(data.state[rows])
        return np.hstack([part.reshape(len(rows), -1) for part in parts])

    def sample(self, hit: Array) -> tuple[Array, Array]:
        """The places of some events and some other steps, and how many steps each stands for."""
        most = int(np.clip(SAMPLE_VALUES // self.states(np.arange(1)).size, *SAMPLE_ROWS))
        kinds = [places for places in (np.flatnonzero(hit), np.flatnonzero(~hit)) if len(places)]
        taken = [places[spaced_rows(len(places), most)] for places in kinds]
        counts = [np.full(len(t), len(k) / len(t)) for t, k in zip(taken, kinds, strict=True)]
        return np.concatenate(taken), np.concatenate(counts)


def _leaves(known: Circumstances, steps: Array, sizes: Array, depth: int = 0) -> Iterator[Array]:
    """Sets of steps, within which no single column tells how often or how large the events are."""
    hit = sizes[steps] > 0
    if not 0 < hit.mean() <= 1 - BULK or depth == MAX_DEPTH:
        yield steps
        return
    places, counts = known.sample(hit)
    splits = [
        (*_best_split(read(steps[places]), sizes[steps[places]], counts), read)
        for read in (known.actions, known.states)
    ]
    evidence, column, threshold, read = max(splits, key=lambda split: split[0])
    if evidence < -np.log(SIGNIFICANCE):
        yield steps
        return
    parts = np.array_split(steps, -(-len(steps) // len(places)))
    below = np.concatenate([read(part)[:, column] <= threshold for part in parts])
    for side in (below, ~below):
        yield from _leaves(known, steps[side], sizes, depth + 1)


def _best_split(columns: Array, sizes: Array, counts: Array) -> tuple[float, int, float]:
    """The log likelihood ratio less the log of the number of tries, the column and its threshold.

    Events come at a steady rate with exponential sizes, on each side or in the whole.
    """
    ordered = np.sort(columns, 0).astype(float)
    inner = ordered[np.arange(1, BINS) * len(ordered) // BINS]
    below_top = np.where(ordered < ordered[-1], ordered, ordered[0]).max(0)
    flag_like = (ordered[1] == ordered[0]) | (ordered[-2] == ordered[-1])
    ends = np.where(flag_like, [ordered[0], below_top], inner[[0, -1]])
    thresholds = np.sort(np.minimum(np.vstack([inner, ends]), below_top), 0)
    tries = (1 + (np.diff(thresholds, axis=0) > 0).sum(0))[ordered[0] < ordered[-1]].sum()
    if not tries:
        return -np.inf, 0, 0
    amounts = np.stack([np.ones_like(sizes), sizes > 0, sizes]) * counts
    whole = amounts.sum(1)[:, None, None]
    below = np.stack([amounts @ (columns <= row) for row in thresholds], 1)
    gains = _likelihood(*below) + _likelihood(*(whole - below)) - _likelihood(*whole)
    row, column = np.unravel_index(gains.argmax(), gains.shape)
    return gains[row, column] - np.log(tries), int(column), float(thresholds[row, column])


def _likelihood(steps: Array, events: Array, total: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(events > 0.5, events * np.log(events**2 / (steps * total)), 0)


def _clustered(known: Circumstances, leaves: list[Array], hit: Array) -> bool:
    """Whether events lie near each other in the leaves, in a way that no single column shows."""
    counts = [
        _neighbouring_events(known, leaf, hit[leaf]) for leaf in leaves if hit[leaf].sum() > 1
    ]
    found, expected = np.sum([(0, 0), *counts], 0) / 2  # neighbours are mostly mutual
    return found > 2 * expected and special.gammainc(found, expected) < SIGNIFICANCE**2


def _neighbouring_events(known: Circumstances, steps: Array, hit: Array) -> tuple[int, float]:
    """How many of the events' neighbours in other episodes are events, and how many by chance."""
    places, _ = known.sample(hit)
    steps, hit = steps[places], hit[places]
    points = np.hstack([known.actions(steps), known.states(steps)]).astype(float)
    bulk = Bulk.of(points)
    points = np.arcsinh((points - bulk.median) / np.where(bulk.reach > 0, bulk.reach, np.inf))
    probes, episodes = (
        spaced_rows(hit.sum(), MAX_PROBES),
        np.searchsorted(known.data.final_rows, known.rows[steps]),
    )
    distances = np.square(points).sum(1) - 2 * points[probes] @ points.T
    distances += np.random.default_rng(0).random(distances.shape) * 1e-6  # ties fall at random
    distances[episodes[probes, None] == episodes] = np.inf
    nearest = distances.argpartition(min(NEIGHBOURS, len(steps) - 1))[:, :NEIGHBOURS]
    found = (hit[nearest] & np.isfinite(np.take_along_axis(distances, nearest, 1))).sum()
    return found, nearest.size * hit.mean()
