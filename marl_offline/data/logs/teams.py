"""The team that a user declares, and logged values laid out for it."""

import math
from collections.abc import Sequence

import numpy as np

from marl_offline.data.checks import check_team
from marl_offline.data.endings import as_flags
from marl_offline.data.limits import allocate
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.data.spaces import Array, Box
from marl_offline.data.team import Agent, Team
from marl_offline.errors import InputError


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


def slot_masks(team: Team, masks: Sequence[Array]) -> Array:
    """`[row, agent, slot]` from each agent's flags, which may be padded past its last choice."""
    if team.action_kind == "continuous":
        raise InputError("'legal' masks are for discrete actions.")
    slots = team.action_slots()
    legal = allocate((len(masks[0]), *slots.shape), bool)
    for index, (agent, own) in enumerate(zip(team.agents, masks, strict=True)):
        flags, count = as_flags(own.reshape(len(own), -1), "legal"), agent.action.width
        if flags.shape[1] < count or flags[:, count:].any():
            raise InputError(
                f"'legal' has {flags.shape[1]} flags for {agent.name}, whose actions are "
                f"{agent.action}."
            )
        legal[:, index, slots[index]] = flags[:, :count]
    return legal
