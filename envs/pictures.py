"""Pictures of tasks on a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Colour = tuple[int, int, int]
CELL_PIXELS = 40


class GridPicture:
    """Places and sizes are in cells, and a whole (row, column) is the middle of a cell."""

    def __init__(self, colours: NDArray[Any]) -> None:
        """`colours` is `[row, column, rgb]`."""
        self.pixels = colours.repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1).astype(np.uint8)
        self.pixels[::CELL_PIXELS] = self.pixels[:, ::CELL_PIXELS] = 200

    def disc(self, place: Sequence[float] | NDArray[Any], radius: float, colour: Colour) -> None:
        row, column = (np.asarray(place) + 0.5) * CELL_PIXELS
        rows, columns = np.indices(self.pixels.shape[:2])
        distances = np.hypot(rows - row, columns - column)
        self.pixels[distances < radius * CELL_PIXELS] = colour
