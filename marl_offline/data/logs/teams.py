"""The team that a user declares, and logged values laid out for it."""

import math
from collections.abc import Sequence

import numpy as np

from marl_offline.data.building.endings import as_flags
from marl_offline.data.io.limits import allocate
from marl_offline.data.logs.filling import Filler
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.spaces import Array, Box
from marl_offline.data.team import Agent, Team
from marl_offline.data.validation import check_team
from marl_offline.errors import InputError

BLANK_SHARE = 0.1  # more blank flags than this are no accident


def agent_names(names: list[str] | None, count: int) -> list[str]:
    return names or [f"agent_{index}" for index in range(count)]


def declared_team(
    names: list[str] | None, boxes: Sequence[Box], columns: Sequence[int], mapping: LogMapping
) -> Team:
    """`boxes` and `columns` are each agent's logged observations and number of action values."""
    labels = agent_names(names, len(boxes))
    if len(set(labels)) < len(labels):
        raise InputError("'agents' names an agent twice.")
    agents = []
    for name, box, count, declared in zip(
        labels, boxes, columns, mapping.actions_of(labels), strict=True
    ):
        if shape := mapping.observation_shape:
            if math.prod(shape) != box.width:
                raise InputError(
                    f"observation_shape is {shape}, but {name} has {box.width} values."
                )
            box = box.model_copy(update={"shape": tuple(shape)})
        agents.append(Agent(name=name, observation=box, action=declared.space(count, name)))
    team = Team(agents=tuple(agents), named=names is not None)
    check_team(team)
    return team


def counted_from_zero(team: Team, actions: Array) -> Array:
    starts = np.array([getattr(agent.action, "start", 0) for agent in team.agents])
    return actions - starts[:, None] if starts.any() else actions


def slot_masks(
    team: Team, masks: Sequence[Array], seen: Array, acted: Array, steps: Array, filler: Filler
) -> Array:
    """`[row, agent, slot]` from each agent's flags, which may be padded past its last choice.

    A missing flag allows its action, unless the log leaves forbidden actions blank throughout.
    """
    if team.action_kind == "continuous":
        raise InputError("'legal' masks are for discrete actions.")
    slots = team.action_slots()
    legal, unknown = (allocate((len(seen), *slots.shape), bool) for _ in range(2))
    for index, (agent, own) in enumerate(zip(team.agents, masks, strict=True)):
        values, count = own.reshape(len(own), -1) * 1.0, agent.action.width
        values[~seen[:, index]] = 0
        blank = filler.mapping.is_missing(values) & (values != 0) & (values != 1)
        flags = as_flags(np.where(blank, 0, values), "legal")
        if flags.shape[1] < count or flags[:, count:].any():
            raise InputError(
                f"'legal' has {flags.shape[1]} flags for {agent.name}, whose actions are "
                f"{agent.action}."
            )
        legal[:, index, slots[index]] = flags[:, :count]
        unknown[:, index, slots[index]] = blank[:, :count]
    due = acted[..., None] & slots
    partly = unknown & due & legal.any(2, keepdims=True)
    if partly.sum() > BLANK_SHARE * due.sum() and not (due & ~legal & ~unknown).any():
        filler.notes.append("'legal' is never false, so its empty cells are taken as false.")
        return legal
    unknown &= (acted | legal.any(2))[..., None]  # a final row needs no mask
    filler.count("legal", steps[np.nonzero(unknown)[0]])
    return legal | unknown
