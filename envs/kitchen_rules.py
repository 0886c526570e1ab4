"""What a kitchen holds, and how a step changes it."""

from typing import NamedTuple

import numpy as np

from .kitchen_layouts import COUNTER, DISHES, INTERACT, ONIONS, POT, SERVING, Array, Layout

NOTHING, ONION, DISH, SOUP = range(4)
FULL_POT, COOKING_STEPS, SOUP_REWARD = 3, 20, 20.0


class Scene(NamedTuple):
    """Many copies of one kitchen."""

    poses: Array  # [copy, cook]
    held: Array  # [copy, cook] items
    items: Array  # [copy, cell] on counters
    onions: Array  # [copy, cell] in pots
    cooked: Array  # [copy, cell] steps, up to COOKING_STEPS

    @classmethod
    def opening(cls, layout: Layout, copies: int) -> Scene:
        empty = (np.zeros((copies, size), np.int8) for size in (2, *[len(layout.kinds)] * 3))
        return cls(np.tile(layout.starts, (copies, 1)), *empty)


def advance(layout: Layout, before: Scene, actions: Array) -> tuple[Scene, Array]:
    """The scene after `[copy, cook]` actions, and the `[copy]` soups that were served."""
    scene = Scene(*(part.copy() for part in before))
    served = np.zeros(len(actions), int)
    for cook in range(2):
        copies = np.flatnonzero(actions[:, cook] == INTERACT)
        served[copies] += _interact(layout, scene, copies, cook)
    scene.cooked[(scene.onions == FULL_POT) & (scene.cooked < COOKING_STEPS)] += 1
    return scene._replace(poses=_moved(layout, scene.poses, actions)), served


def _interact(layout: Layout, scene: Scene, copies: Array, cook: int) -> Array:
    """Change `scene` in place, and say in which of `copies` the cook served a soup."""
    cells = layout.faced[scene.poses[copies, cook]]
    kind, held, faced = layout.kinds[cells], scene.held[copies, cook], (copies, cells)
    item, onions, cooked = scene.items[faced], scene.onions[faced], scene.cooked[faced]
    free = held == NOTHING
    swaps = (kind == COUNTER) & (free | (item == NOTHING))
    fills = (kind == POT) & (held == ONION) & (onions < FULL_POT)
    plates = (held == DISH) & (cooked == COOKING_STEPS)
    serves = (kind == SERVING) & (held == SOUP)
    scene.held[copies, cook] = np.select(
        [swaps, free & (kind == ONIONS), free & (kind == DISHES), plates, fills | serves],
        [item, ONION, DISH, SOUP, NOTHING],
        held,
    )
    scene.items[faced] = np.where(swaps, held, item)
    scene.onions[faced] = np.where(plates, 0, onions + fills)
    scene.cooked[faced] = np.where(plates, 0, cooked)
    return serves


def _moved(layout: Layout, poses: Array, actions: Array) -> Array:
    wanted = layout.after(poses, actions)
    here, there = poses // 4, wanted // 4
    collide = (there[:, 0] == there[:, 1]) | (there == here[:, ::-1]).all(1)
    return np.where(collide[:, None], 4 * here + wanted % 4, wanted)
