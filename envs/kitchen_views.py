"""What cooks observe, the global state, and pictures."""

import numpy as np

from .kitchen_layouts import (
    COUNTER,
    DIRECTIONS,
    DISHES,
    FAR,
    FLOOR,
    ONIONS,
    POT,
    SERVING,
    Array,
    Layout,
)
from .kitchen_rules import COOKING_STEPS, DISH, FULL_POT, NOTHING, ONION, SOUP, Scene
from .pictures import GridPicture

ITEMS = np.array([ONION, DISH, SOUP])
STATIONS = np.array([COUNTER, ONIONS, DISHES, POT, SERVING])
# By kind of cell, by item, and by cook
CELL_COLOURS = np.array(
    [(250, 245, 235), (170, 135, 95), (200, 160, 40), (150, 170, 190), (70, 70, 70), (90, 170, 110)]
)
ITEM_COLOURS = {ONION: (245, 215, 90), DISH: (255, 255, 255), SOUP: (225, 95, 40)}
COOK_COLOURS = ((90, 90, 215), (170, 70, 160))


def flat_view(layout: Layout, scene: Scene) -> Array:
    """`[copy, cook, feature]`, of one width on every layout."""
    cells, kinds = scene.poses // 4, layout.kinds
    places, around = layout.places[cells], layout.neighbours[cells]
    faced = layout.faced[scene.poses]
    body = [
        places / layout.shape,
        scene.poses[..., None] % 4 == np.arange(4),
        scene.held[..., None] == ITEMS,
    ]
    pots, counters = np.flatnonzero(kinds == POT), np.flatnonzero(kinds == COUNTER)
    onions, cooked, items = scene.onions[:, pots], scene.cooked[:, pots], scene.items[:, counters]
    held = scene.held[..., None]
    sought = [
        *((np.flatnonzero(kinds == kind), True) for kind in (ONIONS, DISHES, SERVING)),
        *((counters, items[:, None] == item) for item in ITEMS),
        (pots, onions[:, None] < FULL_POT),
        (pots, onions[:, None] == FULL_POT),
    ]
    ways = [_way(layout, scene.poses, *target) for target in sought]
    use = (
        np.where(held == ONION, ways[6], 0)
        + np.where(held == DISH, ways[7], 0)
        + np.where(held == SOUP, ways[2], 0)
    )
    order = layout.steps[scene.poses[..., None], pots].argsort(-1, kind="stable")
    contents = np.zeros((*cells.shape, 2, 5))
    nearest = order[..., :2]
    contents[:, :, : len(pots)] = np.take_along_axis(
        _pot_features(onions, cooked)[:, None], nearest[..., None], 2
    )
    parts = [
        *body,
        kinds[around] == FLOOR,
        kinds[faced][..., None] == STATIONS,
        np.take_along_axis(scene.items, faced, 1)[..., None] == ITEMS,
        *ways,
        use,
        contents.reshape(*cells.shape, -1),
        *(part[:, ::-1] for part in body),
        (places[:, ::-1] - places) / layout.shape,
        around == cells[:, ::-1, None],
    ]
    return np.concatenate(parts, -1, dtype=np.float32)


def _way(layout: Layout, poses: Array, cells: Array, wanted: Array | bool) -> Array:
    """To the nearest wanted cell: the moves that lead there, whether it is faced, and nearness."""
    options = np.concatenate([layout.moves[poses], poses[..., None]], -1)
    steps = np.where(
        np.expand_dims(wanted, -2) if np.ndim(wanted) else wanted,
        layout.steps[:, cells][options],
        FAR,
    ).min(-1, initial=FAR)
    now = steps[..., 4:]
    return np.concatenate([steps[..., :4] < now, now == 0, (now < FAR) / (1 + now)], -1)


def _pot_features(onions: Array, cooked: Array) -> Array:
    timing = np.stack([cooked / COOKING_STEPS, cooked == COOKING_STEPS], -1)
    return np.concatenate([onions[..., None] == np.arange(1, FULL_POT + 1), timing], -1)


def grid_view(layout: Layout, scene: Scene) -> Array:
    """`[copy, cook, row, column, channel]`, with the observer's own channels first."""
    copies, size = scene.items.shape
    poses = (scene.poses[..., None] == np.arange(4 * size)).reshape(copies, 2, size, 4)
    held = poses.any(-1, keepdims=True) & (scene.held[..., None, None] == ITEMS)
    cooks = np.concatenate([poses, held], -1)
    room = [
        np.broadcast_to(layout.kinds[:, None] == STATIONS, (copies, size, len(STATIONS))),
        scene.items[..., None] == ITEMS,
        _pot_features(scene.onions, scene.cooked),
    ]
    shared = np.concatenate(room, -1, dtype=np.float32)[:, None].repeat(2, 1)
    planes = np.concatenate([cooks, cooks[:, ::-1], shared], -1)
    return planes.reshape(copies, 2, *layout.shape, -1)


def global_state(layout: Layout, scene: Scene) -> Array:
    """`[copy, feature]`: each cook's cell, direction and item, then every counter and pot."""
    pots = layout.kinds == POT
    parts = [
        scene.poses[..., None] // 4 == np.flatnonzero(layout.kinds == FLOOR),
        scene.poses[..., None] % 4 == np.arange(4),
        scene.held[..., None] == ITEMS,
        scene.items[:, layout.kinds == COUNTER, None] == ITEMS,
        _pot_features(scene.onions[:, pots], scene.cooked[:, pots]),
    ]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=np.float32)


def picture(layout: Layout, scene: Scene) -> Array:
    """The first copy in RGB. A pot shows its onions, and a soup that grows as it cooks."""
    poses, held, items, onions, cooked = (part[0] for part in scene)
    drawn = GridPicture(CELL_COLOURS[layout.kinds].reshape(*layout.shape, 3))
    shown = np.select([layout.kinds == ONIONS, layout.kinds == DISHES], [ONION, DISH], items)
    for cell in np.flatnonzero(shown):
        drawn.disc(layout.places[cell], 0.22, ITEM_COLOURS[shown[cell]])
    for cell in np.flatnonzero(onions):
        for direction in DIRECTIONS[: onions[cell]]:
            drawn.disc(layout.places[cell] + 0.25 * direction, 0.13, ITEM_COLOURS[ONION])
        drawn.disc(layout.places[cell], 0.42 * cooked[cell] / COOKING_STEPS, ITEM_COLOURS[SOUP])
    for pose, item, colour in zip(poses, held, COOK_COLOURS, strict=True):
        hands = layout.places[pose // 4] + 0.28 * DIRECTIONS[pose % 4]
        drawn.disc(layout.places[pose // 4], 0.32, colour)
        drawn.disc(hands, 0.2, colour)
        if item != NOTHING:
            drawn.disc(hands, 0.16, ITEM_COLOURS[item])
    return drawn.pixels
