"""Logs of teams of different sizes, laid out as the largest so that they can be merged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.entities import Entities, Slice
from marl_offline.data.io.limits import allocate
from marl_offline.data.team import Team
from marl_offline.errors import InputError


def entities_of(data: Dataset) -> Entities | None:
    declared = data.origin.get("entities")
    return Entities.model_validate(declared) if declared else None


def with_entities(data: Dataset, slices: tuple[Slice, ...] | None) -> Dataset:
    if slices is None:
        return data
    if not data.team.alike or data.team.images:
        raise InputError("entities needs agents with equal spaces, and no images.")
    entities = Entities.fitting(slices, data.team.observation_width, len(data.team))
    if not all(part.count_for(entities.agents) for part in slices):
        raise InputError("A lone agent has no teammates, so its entities cannot count them.")
    return data.changed(
        origin=data.changed().origin | {"entities": entities.model_dump(mode="json")}
    )


def of_one_size(parts: Sequence[Dataset]) -> Sequence[Dataset]:
    """Smaller teams of like agents, padded with absent ones. Agents are matched by position."""
    largest = max(parts, key=lambda part: (len(part.team), part.team.observation_width))
    if not all(part.team.alike for part in parts):
        return parts
    return [
        part if len(part.team) == len(largest.team) else _padded(part, largest) for part in parts
    ]


def _padded(data: Dataset, largest: Dataset) -> Dataset:
    size, width, own = len(largest.team), largest.team.observation_width, len(data.team)
    ours, theirs = entities_of(data), entities_of(largest)
    if ours and theirs and ours.slices == theirs.slices and ours.width <= theirs.width:
        columns = ours.places_in(theirs)
    elif ours == theirs and data.team.observation_width == width:
        columns = np.arange(width)
    else:
        raise InputError(
            f"Cannot merge data of {own} agents that observe {data.team.observation_width} values "
            f"with data of {size} that observe {width}. If observations grow with the team, "
            "declare their 'entities'."
        )
    arrays: dict[str, Any] = {}
    for name in ("actions", "rewards", "terminals", "present", "legal"):
        if (given := getattr(data, name)) is not None:
            arrays[name] = allocate((data.rows, size, *given.shape[2:]), given.dtype)
            arrays[name][:, :own] = given
    arrays["observations"] = allocate((data.rows, size, width), data.observations.dtype)
    arrays["observations"][:, :own, columns] = data.observations
    # The empty places change neither the team's reward, nor its figures, nor its ending.
    arrays["rewards"][:, own:] = data.rewards.mean(1, keepdims=True)
    arrays["terminals"][:, own:] = data.terminals.all(1, keepdims=True)
    arrays["figures"] = {
        name: np.hstack([values, values.mean(1, keepdims=True).repeat(size - own, 1)])
        for name, values in data.figures.items()
    }
    first = data.team.agents[0]
    space = (
        largest.team.agents[0].observation if width > first.observation.width else first.observation
    )
    agents = [
        first.model_copy(update={"name": n, "observation": space}) for n in largest.team.names
    ]
    origin = data.changed().origin | ({"entities": largest.origin["entities"]} if theirs else {})
    origin["aliases"] = {
        label: largest.team.names[data.team.names.index(name)]
        for label, name in origin.get("aliases", {}).items()
    }
    return data.changed(
        team=Team(agents=tuple(agents), named=largest.team.named), origin=origin, **arrays
    )
