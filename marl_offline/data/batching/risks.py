"""Which steps share a risk: a tree over their circumstances, split only on significant evidence."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from marl_offline.data.dataset import Dataset
from marl_offline.data.robust import BULK, LEAST_EVENTS, SAMPLE_VALUES, Bulk, spaced_rows
from marl_offline.data.spaces import Array

SIGNIFICANCE = 0.05
BINS = 16
MAX_DEPTH = 12
SAMPLE_ROWS, MAX_PROBES, NEIGHBOURS = (2000, 20_000), 500, 10
Views = tuple[Literal["own", "team"], ...]


@dataclass(frozen=True)
class Circumstances:
    """What is known of some agents' steps: the actions, and where they were taken and led to."""

    data: Dataset
    rows: Array
    agents: Array
    views: Views  # whose actions and observations may explain them

    def actions(self, steps: Array) -> Array:
        """`[step, column]`, with a flag for each choice of a discrete action that has over two."""
        stored = self._seen(self.data.actions, steps)
        choices = self.data.team.action_slots().shape[1] // self.data.team.action_columns
        flags = stored[..., None] == np.arange(choices) if choices > 2 else stored
        return flags.reshape(len(steps), -1)

    def states(self, steps: Array) -> Array:
        data, rows = self.data, self.rows[steps]
        parts = [self._seen(data.observations, steps, later) for later in (0, 1)]
        parts += [self._seen(data.terminals, steps), ~data.is_step[rows + 1, None]]
        if data.state is not None and "team" in self.views:
            parts.append(data.state[rows])
        return np.hstack([*parts, self.agents[steps, None]])

    def sample(self, hit: Array) -> tuple[Array, Array]:
        """The places of some events and some other steps, and how many steps each stands for."""
        most = int(np.clip(SAMPLE_VALUES // self.states(np.arange(1)).size, *SAMPLE_ROWS))
        kinds = [places for places in (np.flatnonzero(hit), np.flatnonzero(~hit)) if len(places)]
        taken = [places[spaced_rows(len(places), most)] for places in kinds]
        counts = [np.full(len(t), len(k) / len(t)) for t, k in zip(taken, kinds, strict=True)]
        return np.concatenate(taken), np.concatenate(counts)

    def _seen(self, values: Array, steps: Array, later: int = 0) -> Array:
        rows = self.rows[steps] + later
        parts = (
            values[rows, self.agents[steps]] if v == "own" else values[rows] for v in self.views
        )
        return np.hstack([part.reshape(len(rows), -1) for part in parts])


@dataclass(frozen=True)
class Leaf:
    steps: Array
    chosen: bool = False  # whether another action would have run no such risk


def leaves(known: Circumstances, leaf: Leaf, sizes: Array, depth: int = 0) -> Iterator[Leaf]:
    """Sets of steps, within which no single column tells how often or how large the events are."""
    steps, hit = leaf.steps, sizes[leaf.steps] > 0
    if not 0 < hit.mean() <= 1 - BULK or depth == MAX_DEPTH:
        yield leaf
        return
    places, counts = known.sample(hit)
    readers = [known.actions]
    if hit.sum() >= LEAST_EVENTS:  # one step is always extreme in something
        readers.append(known.states)
    splits = [_best_split(read(steps[places]), sizes[steps[places]], counts) for read in readers]
    best = int(np.argmax([split[0] for split in splits]))
    evidence, column, threshold = splits[best]
    if evidence < -np.log(SIGNIFICANCE):
        yield leaf
        return
    parts = np.array_split(steps, -(-len(steps) // len(places)))
    below = np.concatenate([readers[best](part)[:, column] <= threshold for part in parts])
    rates = [sizes[steps[side]].mean() for side in (below, ~below)]
    for side, rate, other in zip((below, ~below), rates, rates[::-1], strict=True):
        avoidable = leaf.chosen or (best == 0 and not other and rate > 0)
        yield from leaves(known, Leaf(steps[side], avoidable), sizes, depth + 1)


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


def clustered(known: Circumstances, parts: list[Array], hit: Array) -> bool:
    """Whether events lie near each other in the leaves, in a way that no single column shows."""
    counts = [_neighbouring_events(known, leaf, hit[leaf]) for leaf in parts if hit[leaf].sum() > 1]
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
