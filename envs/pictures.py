"""What tasks draw their pictures on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Colour = tuple[int, int, int]
CELL_PIXELS = 40
BLUE, GREEN, AMBER, RED = (90, 90, 215), (50, 165, 90), (240, 170, 40), (215, 60, 60)
PALE, DARK = (232, 232, 232), (64, 64, 64)


class Canvas:
    """A white picture. Places and sizes are in pixels."""

    def __init__(self, height: int, width: int) -> None:
        self.pixels = np.full((height, width, 3), 255, np.uint8)

    def box(self, top: float, left: float, height: float, width: float, colour: Colour) -> None:
        """A negative size reaches up or to the left. What lies outside the picture is lost."""
        rows, columns = (
            slice(*sorted(max(round(edge), 0) for edge in (start, start + size)))
            for start, size in ((top, height), (left, width))
        )
        self.pixels[rows, columns] = colour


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
