"""Scripted cooks for any layout. Each fetches what the pots lack, and walks around the other.

A cook who cannot reach the place where an item is used leaves it on a counter that both reach.
"""

import numpy as np

from .kitchen_layouts import (
    COUNTER,
    DISHES,
    FAR,
    INTERACT,
    ONIONS,
    POT,
    SERVING,
    STAY,
    Array,
    Layout,
)
from .kitchen_rules import DISH, FULL_POT, NOTHING, ONION, SOUP, Scene

GIVING_UP = 0.2  # the chance that a blocked cook tries to put its item down for the other


def scripted_actions(layout: Layout, scene: Scene, rng: np.random.Generator) -> Array:
    """`[copy, cook]`. Chance breaks ties and stand-offs."""
    goals = [_goals(layout, scene, cook) for cook in range(2)]
    actions = np.stack([_approach(layout, scene, cook, goals[cook], rng) for cook in range(2)], 1)
    wanted = layout.after(scene.poses, actions) // 4
    contested = (wanted[:, :1] == wanted[:, 1:]) & (wanted != scene.poses // 4)
    gives_way = rng.integers(2, size=(len(actions), 1)) == np.arange(2)
    return np.where(contested & gives_way, STAY, actions)


def _goals(layout: Layout, scene: Scene, cook: int) -> Array:
    """`[copy, cell]`: where the cook should interact next. It may be nowhere."""
    kinds, order = layout.kinds, (cook, 1 - cook)
    steps, partners_steps = (layout.steps[scene.poses[:, own]] for own in order)
    held, partner_holds = (scene.held[:, [own]] for own in order)
    reached, partner_reaches, free = steps < FAR, partners_steps < FAR, held == NOTHING
    cooks, serves = (_any(reached & (kinds == kind)) for kind in (POT, SERVING))
    pots = (kinds == POT) & (reached | ~cooks)  # those that this cook fills or supplies
    full = pots & (scene.onions == FULL_POT)

    def fetch(item: int, dispenser: int, lacking: Array) -> Array:
        """Where to get an item, unless enough of them are on their way."""
        loose = scene.items == item
        sources = (kinds == dispenser) | (loose & cooks)
        brought = partner_holds == item
        if item == DISH:  # the nearer cook goes for it
            own, partners = (_least(way, sources) for way in (steps, partners_steps))
            brought |= cooks & (partner_holds == NOTHING) & (partners < own + cook)
        brought &= _any(pots & partner_reaches)
        handed_over = (loose & partner_reaches & ~cooks).sum(1, keepdims=True)
        return free & sources & (lacking.sum(1, keepdims=True) > brought + handed_over)

    can_use = np.where(held == SOUP, serves, cooks)
    by_priority = reached & [
        free & serves & (scene.items == SOUP),
        fetch(DISH, DISHES, full),
        fetch(ONION, ONIONS, pots * (FULL_POT - scene.onions)),
        (held == ONION) & pots & ~full,
        (held == DISH) & full,
        (held == SOUP) & (kinds == SERVING),
        ~free & (kinds == COUNTER) & (scene.items == NOTHING) & (can_use | partner_reaches),
    ]
    return by_priority[by_priority.any(-1).argmax(0), np.arange(len(held))]


def _approach(
    layout: Layout, scene: Scene, cook: int, goals: Array, rng: np.random.Generator
) -> Array:
    """`[copy]` actions. A cook who has no goal, or no way to it, moves at random."""
    pose, copies = scene.poses[:, cook], np.arange(len(goals))
    steps = layout.steps_to(goals, blocked=scene.poses[:, 1 - cook] // 4)
    after = steps[copies[:, None], layout.moves[pose]] + rng.random((len(goals), 4))
    blocked = goals.any(1) & (steps[copies, pose] == FAR)
    gives_up = blocked & (rng.random(len(goals)) < GIVING_UP)
    return np.where((steps[copies, pose] == 0) | gives_up, INTERACT, after.argmin(1))


def _any(cells: Array) -> Array:
    return np.any(cells, axis=1, keepdims=True)


def _least(steps: Array, cells: Array) -> Array:
    return np.where(cells, steps, FAR).min(1, keepdims=True)
