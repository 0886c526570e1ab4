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
POTS_SEEN = 2
CELL_COLOURS = np.array(
    [(250, 245, 235), (170, 135, 95), (200, 160, 40), (150, 170, 190), (70, 70, 70), (90, 170, 110)]
)
ITEM_COLOURS = {ONION: (245, 215, 90), DISH: (255, 255, 255), SOUP: (225, 95, 40)}
COOK_COLOURS = ((90, 90, 215), (170, 70, 160))


def flat_view(layout: Layout, scene: Scene) -> Array:
    """`[copy, cook, feature]`, of one width on every layout."""
    cells, faced = scene.poses // 4, layout.faced[scene.poses]
    places, around = layout.places[cells], layout.neighbours[cells]
    body = [places / layout.shape, *_direction_and_item(scene)]
    parts = [
        *body,
        layout.kinds[around] == FLOOR,
        layout.kinds[faced][..., None] == STATIONS,
        np.take_along_axis(scene.items, faced, 1)[..., None] == ITEMS,
        *_ways(layout, scene),
        _nearest_pots(layout, scene),
        *(part[:, ::-1] for part in body),
        (places[:, ::-1] - places) / layout.shape,
        around == cells[:, ::-1, None],
    ]
    return np.concatenate(parts, -1, dtype=np.float32)


def _direction_and_item(scene: Scene) -> list[Array]:
    return [scene.poses[..., None] % 4 == np.arange(4), scene.held[..., None] == ITEMS]


def _ways(layout: Layout, scene: Scene) -> list[Array]:
    """The way to each thing that a cook may want, and last to where its own item is used."""
    options = np.concatenate([layout.moves[scene.poses], scene.poses[..., None]], -1)

    def way(kind: int, wanted: Array | None = None) -> Array:
        """The moves that lead to the nearest such cell, whether it is faced, and how near it is."""
        cells = layout.kinds == kind
        among = True if wanted is None else wanted[:, None, None, cells]
        steps = layout.steps[:, cells][options].min(-1, initial=FAR, where=among)
        now = steps[..., 4:]
        return np.concatenate([steps[..., :4] < now, now == 0, (now < FAR) / (1 + now)], -1)

    full = scene.onions == FULL_POT
    uses = {ONION: way(POT, ~full), DISH: way(POT, full), SOUP: way(SERVING)}
    own_use = np.select([scene.held[..., None] == item for item in uses], list(uses.values()))
    loose = [way(COUNTER, scene.items == item) for item in ITEMS]
    return [way(ONIONS), way(DISHES), uses[SOUP], *loose, uses[ONION], uses[DISH], own_use]


def _nearest_pots(layout: Layout, scene: Scene) -> Array:
    """The contents of the nearest pots. Those that the layout lacks are zeros."""
    pots = np.flatnonzero(layout.kinds == POT)
    order = layout.steps[scene.poses[..., None], pots].argsort(-1, kind="stable")
    nearest = (np.arange(len(order))[:, None, None], pots[order[..., :POTS_SEEN]])
    features = _pot_features(scene.onions[nearest], scene.cooked[nearest])
    seen = np.zeros((len(order), 2, POTS_SEEN, features.shape[-1]))
    seen[:, :, : len(pots)] = features
    return seen.reshape(len(order), 2, -1)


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
        *_direction_and_item(scene),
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
