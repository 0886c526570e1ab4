"""The range, median and outliers of each column, in one pass and a bounded sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.logs.mapping import SENTINEL
from marl_offline.data.robust import FENCE, Bulk
from marl_offline.data.spaces import Array, images

SAMPLE_VALUES, SAMPLE_STEPS = 1 << 21, 1 << 16
SENTINEL_GAP = 3  # times the size of any other value
Column = dict[str, Any]


@dataclass(frozen=True)
class _Field:
    """Columns of one array, for some agents."""

    name: str
    agents: list[int]
    columns: dict[str, slice]  # an image is one entry


def like_agents(data: Dataset) -> list[list[int]]:
    """Groups of agents with the same kind of name, spaces and logged columns."""
    groups: dict[Any, list[int]] = {}
    named = data.origin.get("columns") or {}
    for index, kind in enumerate(data.team.weight_sets("grouped")):
        groups.setdefault((kind, str(named.get(data.team.names[index]))), []).append(index)
    return list(groups.values())


def sampled_steps(data: Dataset, agents: list[int], most: int) -> tuple[Array, Array]:
    """The rows and agents of up to `most` random steps in which these agents act, in order."""
    rng = np.random.default_rng(0)
    chance = most / max(1, sum(data.acted(rows)[:, agents].sum() for rows in data.chunks()))
    found = []
    for rows in data.chunks():
        places = np.argwhere(data.acted(rows)[:, agents])
        found.append(places[rng.random(len(places)) < chance] + np.array([rows.start, 0]))
    steps, places = np.concatenate(found).T
    return steps, np.array(agents)[places]


def column_summaries(data: Dataset) -> list[Column]:
    """An entry for each observation column, continuous action and reward of each group."""
    return [
        column
        for agents in like_agents(data)
        for field in _fields(data, agents)
        for column in _summaries(data, field)
    ]


def _fields(data: Dataset, agents: list[int]) -> Iterator[_Field]:
    agent = data.team.agents[agents[0]]
    names = data.column_names(agents[0])
    pictures = {first: int(np.prod(shape)) for first, shape in images(agent.observation)}
    columns, first = {}, 0
    while first < agent.observation.width:
        end = first + pictures.get(first, 1)
        name = f"image {first} to {end - 1}" if first in pictures else names[first]
        columns[name] = slice(first, end)
        first = end
    yield _Field("observations", agents, columns)
    if data.team.action_kind == "continuous":
        parts = {f"action {i}": slice(i, i + 1) for i in range(agent.action_columns)}
        yield _Field("actions", agents, parts)
    if data.has_rewards:
        column = data.origin.get("mapping", {}).get("rewards")
        name = column if isinstance(column, str) else "rewards"
        yield _Field("rewards", agents, {name: slice(0, 1)})


def _summaries(data: Dataset, field: _Field) -> Iterator[Column]:
    array = getattr(data, field.name).reshape(data.rows, len(data.team), -1)
    width = array.shape[2]
    sample = array[sampled_steps(data, field.agents, min(SAMPLE_STEPS, SAMPLE_VALUES // width + 8))]
    if not len(sample):
        return
    medians, spreads = np.zeros((2, width))
    for place in field.columns.values():
        own = sample[:, place]
        medians[place], spreads[place] = np.median(own), Bulk.of(own.reshape(-1, 1)).reach
    scan = _Scan(medians, np.where(spreads > 0, FENCE * spreads, np.inf))
    for rows in data.chunks():
        logged = data.present[rows] if field.name == "observations" else data.acted(rows)
        steps, places = np.nonzero(logged[:, field.agents])
        cells = steps + rows.start, np.array(field.agents)[places]
        if len(steps):
            scan.add(array[cells], np.stack(cells, 1))
    filled = data.filled
    for name, place in field.columns.items():
        low, high = scan.low[place].min(), scan.high[place].max()
        worst = place.start + np.abs(scan.worst[place] - medians[place]).argmax()
        row, agent = scan.places[worst]
        outliers = int(scan.outliers[place].sum())
        where = f"{data.locate(row)}, agent {data.team.names[agent]}" if outliers else None
        yield {
            "field": field.name,
            "name": name,
            "agents": [data.team.names[index] for index in field.agents],
            "min": float(low),
            "median": float(medians[place.start]),
            "max": float(high),
            "spread": float(spreads[place.start]),
            "outliers": outliers,
            "worst": {"value": float(scan.worst[worst]), "at": where} if outliers else None,
            "sentinels": _sentinels(sample[:, place], low, high),
            "filled": filled.get(name, 0),
        }


class _Scan:
    """`[column]` extremes and outliers of the values so far."""

    def __init__(self, medians: Array, limits: Array) -> None:
        self.medians, self.limits = medians, limits
        self.low, self.high = np.full((2, len(medians)), [[np.inf], [-np.inf]])
        self.outliers, self.worst = np.zeros(len(medians), int), medians.copy()
        self.places = np.zeros((len(medians), 2), int)  # the worst value's row and agent

    def add(self, values: Array, places: Array) -> None:
        low, high = values.min(0), values.max(0)
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        farthest = np.maximum(high - self.medians, self.medians - low)
        for column in np.flatnonzero(farthest > self.limits):
            distances = np.abs(values[:, column] - self.medians[column])
            self.outliers[column] += (distances > self.limits[column]).sum()
            if distances.max() > abs(self.worst[column] - self.medians[column]):
                self.worst[column] = values[distances.argmax(), column]
                self.places[column] = places[distances.argmax()]


def _sentinels(sample: Array, low: float, high: float) -> list[float]:
    """Extremes such as -999, which loggers write for a missing value, far from all others."""
    suspects = {float(f"{end:.10g}" if end % 1 == 0 else f"{end:.7g}") for end in (low, high)}
    suspects = {value for value in suspects if SENTINEL.fullmatch(f"{value:.10g}")}
    if not suspects:
        return []
    others = sample[~np.isin(sample, np.array([*suspects]).astype(sample.dtype))].astype(float)
    below_all = others.min(initial=0) >= 0  # so that any negative value stands apart
    size = np.abs(others).max(initial=0)
    return sorted(v for v in suspects if abs(v) > SENTINEL_GAP * size or (v < 0 and below_all))
