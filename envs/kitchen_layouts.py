"""The floor plan of a kitchen, and the ways through it.

Cells are numbered row by row. A pose is where a cook stands and faces: `4 * cell + direction`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

LAYOUTS = {
    "cramped_room": ("XXPXX", "O  2O", "X1  X", "XDXSX"),
    "asymmetric_advantages": ("XXXXXXXXX", "O XSXOX S", "X   P 1 X", "X2  P   X", "XXXDXDXXX"),
    "coordination_ring": ("XXXPX", "X 1 P", "D2X X", "O   X", "XOSXX"),
    "forced_coordination": ("XXXPX", "O X1P", "O2X X", "D X X", "XXXSX"),
    "counter_circuit": ("XXXPPXXX", "X  2   X", "D XXXX S", "X  1   X", "XXXOOXXX"),
}
FLOOR, COUNTER, ONIONS, DISHES, POT, SERVING = range(6)
SYMBOLS = {" ": FLOOR, "1": FLOOR, "2": FLOOR}
SYMBOLS |= {"X": COUNTER, "O": ONIONS, "D": DISHES, "P": POT, "S": SERVING}
NORTH, SOUTH, EAST, WEST, STAY, INTERACT = range(6)
DIRECTIONS = np.array([[-1, 0], [1, 0], [0, 1], [0, -1]])  # (row, column), in the actions' order
FAR = 10_000  # the steps to what cannot be reached


class Layout:
    def __init__(self, layout: str | Sequence[str]) -> None:
        rows = _checked_rows(layout)
        symbols = "".join(rows)
        self.shape = (len(rows), len(rows[0]))
        self.kinds = np.array([SYMBOLS[symbol] for symbol in symbols])  # [cell]
        self.places = np.indices(self.shape).reshape(2, -1).T  # [cell, (row, column)]
        self.starts = np.array([4 * symbols.index(cook) + NORTH for cook in "12"])
        cells = np.arange(len(symbols))[:, None]
        floor = self.kinds == FLOOR
        # [cell, direction]; nobody stands off the floor, so those cells lead nowhere
        self.neighbours = np.where(floor[:, None], cells + DIRECTIONS @ (len(rows[0]), 1), cells)
        self.faced = self.neighbours.ravel()  # [pose]
        arrivals = np.where(floor[self.neighbours], self.neighbours, cells)
        self.moves = (4 * arrivals + np.arange(4)).repeat(4, 0)  # [pose, direction] to a pose
        self.standing = floor.repeat(4)  # [pose]
        # [pose, cell]: the moves until a cook who is alone faces the cell
        self.steps = self.steps_to(np.eye(len(symbols), dtype=bool)).T.copy()

    def after(self, poses: Array, actions: Array) -> Array:
        """The poses that actions lead to, if nobody is in the way."""
        return np.where(actions < STAY, self.moves[poses, actions % 4], poses)

    def steps_to(self, goals: Array, blocked: Array | None = None) -> Array:
        """`[row, pose]` moves until one of the `[row, cell]` goals is faced, or `FAR`.

        No way leads through the `[row]` cells that are `blocked`.
        """
        usable = np.repeat(self.standing[:, None], len(goals), 1)
        if blocked is not None:
            usable &= np.arange(len(usable))[:, None] // 4 != blocked
        steps = np.full(usable.shape, FAR, np.int16)
        front, count = goals.T[self.faced] & usable, 0
        while front.any():
            steps[front] = count
            usable &= ~front
            front, count = front[self.moves[::4]].any(1).repeat(4, 0) & usable, count + 1
        return steps.T


def _checked_rows(layout: str | Sequence[str]) -> Sequence[str]:
    if isinstance(layout, str) and layout in LAYOUTS:
        return LAYOUTS[layout]
    if not isinstance(layout, list | tuple) or not all(isinstance(row, str) for row in layout):
        raise ValueError(f"layout must be a list of rows, or one of {', '.join(LAYOUTS)}")
    symbols = "".join(layout)
    if len({len(row) for row in layout}) != 1:
        raise ValueError("layout needs rows of one length")
    if unknown := set(symbols) - SYMBOLS.keys():
        raise ValueError(f"layout has {min(unknown)!r}, but cells are X, O, D, P, S, 1, 2 or space")
    if symbols.count("1") != 1 or symbols.count("2") != 1:
        raise ValueError("layout needs the starts 1 and 2, once each")
    if missing := set("ODPS") - set(symbols):
        raise ValueError(f"layout has no {min(missing)}, so no soup can be served")
    edge = layout[0] + layout[-1] + "".join(row[0] + row[-1] for row in layout)
    if any(SYMBOLS[symbol] == FLOOR for symbol in edge):
        raise ValueError("layout must have no floor on its edge")
    return layout
