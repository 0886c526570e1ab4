"""Observations and states are float32, unless that would lose how a column varies."""

import math
from typing import Any

import numpy as np

from marl_offline.data.building.inference import Sliceable
from marl_offline.data.spaces import Array, Box, Composite, Space
from marl_offline.data.team import Team

SAMPLE_BLOCKS = 64
SAMPLE_ROWS = 1 << 12
SAMPLE_VALUES = 1 << 21
VISIBLE_ERROR = 1e-3  # of a column's spread
NOISE = 1e-10  # of a column's size: a smaller spread is only rounding in float64
OFFSET = 8  # a column this many spreads from zero holds times or the like


def stored_dtype(values: Sliceable, present: Sliceable = None) -> str:
    """`float32` or `float64` for `[row, ...]` values, of which `present` masks the leading axes."""
    if np.can_cast(values.dtype, np.float32) or not values.shape or not math.prod(values.shape):
        return "float32"
    sample = _sample(values, values.shape).astype(float)
    if present is not None:
        sample[~_sample(present, values.shape)] = np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        return "float64" if _loses_variation(sample.reshape(len(sample), -1)) else "float32"


def _sample(source: Sliceable, shape: tuple[int, ...]) -> Array:
    """Evenly spaced blocks of rows, which a file on disk gives quickly."""
    rows = min(SAMPLE_ROWS, max(SAMPLE_BLOCKS, SAMPLE_VALUES // math.prod(shape[1:])))
    if shape[0] <= rows:
        return np.asarray(source[:])
    size = rows // SAMPLE_BLOCKS
    starts = np.linspace(0, shape[0] - size, SAMPLE_BLOCKS).astype(int)
    return np.concatenate([source[start : start + size] for start in starts])


def _loses_variation(sample: Array) -> bool:
    """Judges each column by its distinct values, so that neither padding nor a glitch decides."""
    values = np.sort(np.where(np.isfinite(sample), sample, np.nan), 0)
    values[1:][values[1:] == values[:-1]] = np.nan
    values.sort(0)
    last = np.maximum((~np.isnan(values)).sum(0) - 1, 0)
    places = np.stack([last // 4, last // 2, last - last // 4])
    low, middle, high = np.take_along_axis(values, places, 0)
    spread, size = high - low, np.abs(middle)
    blurred = (np.spacing(size.astype(np.float32)) > VISIBLE_ERROR * spread) & (
        spread > NOISE * size
    )
    counted = ~(values % 1 > 0).any(0) | (size > OFFSET * spread)
    miscounted = (np.abs(values - values.astype(np.float32)) >= 1).sum(0) > 1
    return bool((blurred | (counted & miscounted)).any())


def with_dtype(team: Team, dtype: Any) -> Team:
    """The team with its real observations as float64 if `dtype` is that, and else as float32."""
    name = "float64" if np.dtype(dtype) == np.float64 else "float32"
    agents = (a.model_copy(update={"observation": _as(a.observation, name)}) for a in team.agents)
    return Team(agents=tuple(agents), named=team.named)


def _as(space: Space, dtype: str) -> Space:
    if isinstance(space, Composite):
        parts = {name: _as(part, dtype) for name, part in space.parts.items()}
        return space.model_copy(update={"parts": parts})
    real = isinstance(space, Box) and space.dtype != "uint8"
    return space.model_copy(update={"dtype": dtype}) if real else space
