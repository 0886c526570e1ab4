"""Rewards far beyond the others, turned into what a step could expect of them.

A loss of 1,000 at one step in 200 is a cost of 5 for each such step. The true values are the same
for either, but the spike drowns every other signal. So the steps that share a risk share its
losses, in full. An outlier stays where it is if its place is predictable. One that stands alone
and unexplained is left out.
"""

from collections.abc import Iterator

import numpy as np

from marl_offline.data.batching.risks import Circumstances, Leaf, Views, clustered, leaves
from marl_offline.data.dataset import Dataset
from marl_offline.data.robust import BULK, FENCE, LEAST_EVENTS, Bulk
from marl_offline.data.spaces import Array

MAX_NOTES = 3


def pool_rare_rewards(
    data: Dataset, isolated: bool = False, horizon: float = np.inf
) -> tuple[Dataset, list[str]]:
    """The data as critics learn from it, and notes on the outliers that nothing explains.

    An `isolated` agent's rewards are explained by its own steps alone. An action's loss is softened
    beyond what `horizon` steps of usual rewards could make up for, which changes no choice.
    """
    agents = np.arange(len(data.team))
    shared = not isolated and bool((data.rewards == data.rewards[:, :1]).all())
    rewards, notes = data.rewards, []
    for group in agents[:, None] if isolated else [agents[:1] if shared else agents]:
        paid = data.is_step[:, None] & (data.present[:, group] | (data.rewards[:, group] != 0))
        excess = _excess(data.rewards[:, group], paid)
        if excess is None:
            continue
        rows, places = np.nonzero(paid)
        views: Views = ("own",) if isolated else ("team",) if shared else ("own", "team")
        known = Circumstances(data, rows, group[places], views)
        usual = data.rewards[rows, known.agents] - excess[paid]
        reach = horizon * np.ptp(np.append(usual, 0))
        amounts, unexplained = _pooled(known, excess[paid], reach)
        rewards = np.array(rewards) if rewards is data.rewards else rewards
        if shared:
            rewards[rows] = (usual + amounts)[:, None]
        else:
            rewards[rows, known.agents] = usual + amounts
        notes += [_note(known, *found) for found in unexplained]
    return data if rewards is data.rewards else data.changed(rewards=rewards), notes[:MAX_NOTES]


def _excess(rewards: Array, paid: Array) -> Array | None:
    """`[row, agent]`: outliers less the agent's usual reward, if they make most of the variance."""
    excess, squares, level = np.zeros(rewards.shape), 0.0, 0.0
    for agent in np.flatnonzero(paid.any(0)):
        own = rewards[paid[:, agent], agent].astype(float)
        usual = Bulk.of(own[:, None]).holds(own)
        excess[paid[:, agent], agent] = np.where(usual, 0, own - own[usual].mean())
        squares, level = squares + own[usual].var() * usual.sum(), level + np.abs(own[usual]).sum()
    # Where all the others are 0, a lone reward is the only signal.
    return excess if level and np.square(excess).sum() > squares else None


def _pooled(
    known: Circumstances, excess: Array, reach: float
) -> tuple[Array, list[tuple[Array, bool]]]:
    """What each step bears of the excess, and the unexplained events, with whether they count."""
    everywhere, pooled, unexplained = Leaf(np.arange(len(excess))), np.zeros_like(excess), []
    if len(corrupt := _in_corrupt_rows(known, np.flatnonzero(excess))):
        excess[corrupt] = 0
        unexplained.append((corrupt, False))
    avoidable = np.zeros_like(excess)
    for events in _by_size(excess):
        amounts = np.zeros_like(excess)
        amounts[events] = excess[events]
        found = list(leaves(known, everywhere, np.abs(amounts)))
        rare = [leaf.steps for leaf in found if 0 < np.mean(amounts[leaf.steps] != 0) <= 1 - BULK]
        for steps in [] if clustered(known, rare, amounts != 0) else rare:
            counts = len(steps) < len(excess) or len(events) >= LEAST_EVENTS
            unexplained += [(events, counts)] * (len(steps) == len(excess))
            amounts[steps] = counts * amounts[steps].mean()
        pooled += amounts
        for leaf in found:
            avoidable[leaf.steps] += leaf.chosen * amounts[leaf.steps].clip(max=0)
    # Only another outlier could make up for so large a loss, or be worse.
    if (far := avoidable < -reach).any() and np.abs(pooled - avoidable).max() < reach:
        pooled[far] -= avoidable[far] + reach * (2 + reach / avoidable[far])
    return pooled, unexplained


def _in_corrupt_rows(known: Circumstances, events: Array) -> Array:
    """Those whose number also fills the agent's observation, as a failed reading's code does."""
    place = known.rows[events], known.agents[events]
    same = known.data.observations[place] == known.data.rewards[place][:, None]
    return events[(same.mean(1) > 0.5) & (same.sum(1) > 1)]


def _note(known: Circumstances, events: Array, counts: bool) -> str:
    data, row = known.data, known.rows[events[-1]]
    found = f"The reward of {data.rewards[row, known.agents[events[-1]]]:g} at {data.locate(row)}"
    found += f", like {len(events) - 1:,} more," * (len(events) > 1)
    if not counts:
        return f"{found} is far from the others and unexplained, so it is left out as a glitch."
    return (
        f"{found} is far from the others and unexplained, so all steps share it. If it stands for "
        "a missing value, declare that in the mapping."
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
