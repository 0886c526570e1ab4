"""Finds out from logged steps what kind of thing each column is, and gives it a head.

A column that never changes is copied. One with few values, or few changes, is a choice among
those. Any other has a Gaussian change.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor, nn

from marl_offline.networks.dynamics.heads import ClassHead, Forecast, GaussianHead

CLASS_COUNTS = (3, 6, 16)  # columns are grouped by these, to save padding
RESOLUTION = 1e-5  # of a column's range; nearer changes are one class
FINEST_GRID = 1000  # steps in a column's range


class Kind(NamedTuple):
    is_change: bool
    classes: Tensor | None  # None for a Gaussian
    grid: float = 0.0  # the spacing of the values, if they have one


def _classes(values: Tensor, resolution: float) -> tuple[Tensor, float]:
    """The distinct values, and their entropy."""
    ordered = values.sort().values
    starts = torch.cat([ordered[:1] == ordered[:1], ordered.diff() > resolution])
    shares = torch.bincount(starts.cumsum(0) - 1) / len(values)
    return ordered[starts], float(-(shares * shares.log()).sum())


def kind_of(before: Tensor, after: Tensor) -> Kind | None:
    """None if the column never changes."""
    if (before == after).all():
        return None
    span = float(after.max() - after.min())
    (levels, by_level), (changes, by_change) = (
        _classes(values, RESOLUTION * span) for values in (after, after - before)
    )
    few = [
        (entropy, Kind(is_change, classes))
        for entropy, is_change, classes in ((by_level, False, levels), (by_change, True, changes))
        if len(classes) <= min(CLASS_COUNTS[-1], 1 + len(after) // 2)
    ]
    if few:
        return min(few, key=lambda pair: pair[0])[1]
    gap = float(levels.diff().min()) if len(levels) > 1 else 0.0
    if not 0 < span < FINEST_GRID * gap:
        return Kind(True, None)
    steps = (levels - levels[0]) / gap
    return Kind(True, None, gap * bool((steps - steps.round()).abs().max() < 0.01))


def _first_copies(after: Tensor, known: Tensor) -> Tensor:
    """For each `[agent, column]`, the flat place of the first that always has the same value."""
    values = torch.where(known, after.double(), torch.pi).flatten(1).T.cpu().numpy()
    firsts: dict[bytes, int] = {}
    return torch.tensor([firsts.setdefault(own.tobytes(), i) for i, own in enumerate(values)])


class Columns(nn.Module):
    """Values are `[..., agent, column]`. `before` is 0 for a column that is no observation."""

    order: Tensor  # the columns that have a head, in the heads' order
    places: Tensor  # each column's place in that order, or the one after the last
    carried: Tensor  # 1 where the head's value adds to the value before
    grid: Tensor
    low: Tensor
    high: Tensor
    copies: Tensor

    def __init__(
        self, before: Tensor, after: Tensor, known: Tensor, inputs: Tensor, shared: bool
    ) -> None:
        """`inputs` are the network's, for as many of the first rows as least squares should use."""
        super().__init__()
        pairs = zip(before.unbind(-1), after.unbind(-1), known.unbind(-1), strict=True)
        kinds = [kind_of(old[mask], new[mask]) for old, new, mask in pairs]
        smooth = [i for i, kind in enumerate(kinds) if kind and kind.classes is None]
        groups: dict[int, dict[int, Tensor]] = {}
        for column, kind in enumerate(kinds):
            if kind and kind.classes is not None:
                size = bisect_left(CLASS_COUNTS, len(kind.classes))
                groups.setdefault(size, {})[column] = kind.classes
        heads: list[GaussianHead | ClassHead] = [ClassHead([*g.values()]) for g in groups.values()]
        if smooth:
            rows = slice(len(inputs))
            changes = (after[rows] - before[rows])[..., smooth]
            heads.insert(0, GaussianHead(inputs, changes, known[rows][..., smooth], shared))
        self.heads, self.widths = nn.ModuleList(heads), [head.width for head in heads]
        self.counts = [len(group) for group in (smooth, *groups.values()) if group]

        order = torch.tensor([*smooth, *chain(*groups.values())])
        places = torch.full((len(kinds),), len(order)).index_put((order,), torch.arange(len(order)))
        seen = (known | ~known.any(0)) & after.isfinite()
        tensors = {
            "order": order,
            "places": places,
            "carried": torch.tensor([float(not kind or kind.is_change) for kind in kinds]),
            "grid": torch.tensor([kind.grid if kind else 0.0 for kind in kinds]),
            "low": after.where(seen, torch.inf).amin(0),
            "high": after.where(seen, -torch.inf).amax(0),
            "copies": _first_copies(after, known),
        }
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.to(after.device))
        self.has_grid = bool(self.grid.any())

    def forward(self, outputs: Tensor, inputs: Tensor) -> list[Forecast]:
        parts = outputs.split(self.widths, -1)
        return [head(part, inputs) for head, part in zip(self.heads, parts, strict=True)]

    def split(self, values: Tensor) -> tuple[Tensor, ...]:
        """Each head's columns."""
        return values.index_select(-1, self.order).split(self.counts, -1)

    def targets(self, before: Tensor, after: Tensor) -> tuple[Tensor, ...]:
        """What each head should have said."""
        return self.split((after - self.carried * before).float())

    def after(self, before: Tensor, parts: Iterable[Tensor]) -> Tensor:
        """The values that follow from what each head says. Columns that are copies stay so."""
        joined = torch.cat([*parts, torch.zeros_like(before[..., :1], dtype=torch.float32)], -1)
        after = self.carried * before + joined.index_select(-1, self.places)
        return after.flatten(-2).index_select(-1, self.copies).view_as(after)

    def as_logged(self, after: Tensor) -> Tensor:
        """Within each column's logged range, and on its grid."""
        if self.has_grid:
            steps = ((after - self.low) / self.grid.clamp(min=1e-30)).round()
            after = torch.where(self.grid > 0, self.low + steps * self.grid, after)
        return torch.minimum(torch.maximum(after, self.low), self.high)
