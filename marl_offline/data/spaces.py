"""What one agent observes and does, as plain values that can be stored as JSON."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from marl_offline.errors import InputError

type Array = NDArray[Any]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="constants")


class Box(Record):
    """Real numbers. Bounds are flat, and are kept for actions only."""

    kind: Literal["box"] = "box"
    shape: tuple[PositiveInt, ...]
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None
    dtype: Literal["float32", "float64", "uint8"] = "float32"
    inferred: bool = False  # taken from the data, so it yields to an environment's

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def flatten(self, values: Any) -> Array:
        """Turn values with one leading axis into `[count, width]`."""
        array = as_type(values, self.dtype)
        if array.ndim == len(self.shape) + 1 and array.shape[1:] != self.shape:
            raise InputError(f"A value of shape {list(array.shape[1:])} is no {self}.")
        return array.reshape(len(values), self.width)

    def __str__(self) -> str:
        text = f"Box{list(self.shape)}"
        if self.low and self.high:
            text += f" in [{min(self.low):.4g}, {max(self.high):.4g}]"
        return text


class Discrete(Record):
    """One of `n` choices, counted from `start`. Datasets count actions from 0."""

    kind: Literal["discrete"] = "discrete"
    n: PositiveInt
    start: int = 0
    inferred: bool = False

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.n,)

    @property
    def width(self) -> int:
        return self.n

    def flatten(self, values: Any) -> Array:
        return _one_hot(np.asarray(values) - self.start, self.counts)

    def __str__(self) -> str:
        return f"Discrete({self.n}, start={self.start})" if self.start else f"Discrete({self.n})"


class MultiDiscrete(Record):
    """Several choices at once. `counts` is flat, and `shape` restores a nested layout."""

    kind: Literal["multi_discrete"] = "multi_discrete"
    counts: tuple[PositiveInt, ...]
    start: tuple[int, ...] | int = 0
    shape: tuple[int, ...] = (-1,)
    dtype: str = Field(default="int64", pattern=r"^u?int(8|16|32|64)$")  # as an action is given
    inferred: bool = False

    @property
    def width(self) -> int:
        return sum(self.counts)

    def flatten(self, values: Any) -> Array:
        return _one_hot(np.reshape(values, (len(values), -1)) - self.start, self.counts)

    def __str__(self) -> str:
        return f"MultiDiscrete{list(self.counts)}"


class Composite(Record):
    """A Dict or Tuple observation, flattened part by part in the order of `parts`."""

    kind: Literal["dict", "tuple"]
    parts: dict[str, Space]
    inferred: bool = False

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts.values())

    def flatten(self, values: Any) -> Array:
        keys = range(len(self.parts)) if self.kind == "tuple" else self.parts
        pairs = zip(keys, self.parts.values(), strict=True)
        return np.hstack([part.flatten([value[key] for value in values]) for key, part in pairs])

    def __str__(self) -> str:
        inside = ", ".join(f"{name}: {part}" for name, part in self.parts.items())
        return f"{self.kind.title()}({inside})"


Space = Annotated[Box | Discrete | MultiDiscrete | Composite, Field(discriminator="kind")]
ActionSpace = Annotated[Box | Discrete | MultiDiscrete, Field(discriminator="kind")]


def as_type(values: Any, dtype: str) -> Array:
    """`values` as an array of `dtype`. A number that uint8 would change is refused."""
    if dtype != "uint8":
        return np.asarray(values, dtype)
    given = np.asarray(values)
    with np.errstate(invalid="ignore"):
        pixels = given.astype(dtype, copy=False)
    if pixels is not given and (changed := pixels != given).any():
        raise InputError(f"{given[changed][0]} is no whole number from 0 to 255, as uint8 needs.")
    return pixels


def _one_hot(indices: Array, counts: tuple[int, ...]) -> Array:
    indices = indices.reshape(len(indices), len(counts))
    if ((indices < 0) | (indices >= counts) | (indices % 1 != 0)).any():
        raise InputError(f"A discrete value lies outside its {list(counts)} choices.")
    encoded = np.zeros((len(indices), sum(counts)), np.float32)
    np.put_along_axis(encoded, indices.astype(int) + np.cumsum((0, *counts[:-1])), 1, axis=1)
    return encoded


def leaves(space: Space, offset: int = 0) -> Iterator[tuple[int, Space]]:
    """Each simple part of a space, with its first column in the flat vector."""
    if not isinstance(space, Composite):
        yield offset, space
        return
    for part in space.parts.values():
        yield from leaves(part, offset)
        offset += part.width


def images(space: Space) -> list[tuple[int, tuple[int, ...]]]:
    """The first column and shape of each three-dimensional Box."""
    boxes = ((offset, leaf) for offset, leaf in leaves(space) if isinstance(leaf, Box))
    return [(offset, box.shape) for offset, box in boxes if len(box.shape) == 3]
