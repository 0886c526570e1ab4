"""Observations as sets: which columns describe the agent itself, and which a run of like things."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from marl_offline.data.spaces import Array, Record
from marl_offline.errors import InputError
from marl_offline.settings import Count, Settings


class Slice(Settings):
    width: Count
    """The columns of one entity."""
    count: Count | Literal["agents", "teammates"] | None = None
    """How many entities follow each other. Without it, these are the agent's own columns."""

    def count_for(self, agents: int) -> int:
        if isinstance(self.count, str):
            return agents - (self.count == "teammates")
        return self.count or 1


Slices = Annotated[tuple[Slice, ...], Field(min_length=1, max_length=64)]


class Entities(Record):
    """An observation's slices, in a team of some size. An entity of all zeros is not there."""

    slices: Slices
    agents: Count

    @classmethod
    def fitting(cls, slices: tuple[Slice, ...], width: int, agents: int) -> Self:
        """For observations of this width, which tells the team's size if a count depends on it."""
        alone, pair = (cls(slices=slices, agents=size).width for size in (1, 2))
        size = 1 + (width - alone) // (pair - alone) if pair > alone else agents
        if size < 1 or cls(slices=slices, agents=size).width != width:
            more = f", and {pair - alone} more for each further agent" * (pair > alone)
            raise InputError(
                f"The entities take {alone} columns{more}, but an observation has {width}."
            )
        return cls(slices=slices, agents=size)

    @property
    def width(self) -> int:
        return sum(part.width * part.count_for(self.agents) for part in self.slices)

    def columns(self) -> Iterator[tuple[slice, Slice]]:
        first = 0
        for part in self.slices:
            yield slice(first, first := first + part.width * part.count_for(self.agents)), part

    def places_in(self, other: Entities) -> Array:
        """For each column, the same one in another team's layout. Further entities repeat them."""
        pairs = zip(self.columns(), other.columns(), strict=True)
        return np.concatenate(
            [np.resize(np.r_[theirs], ours.stop - ours.start) for (ours, _), (theirs, _) in pairs]
        )
