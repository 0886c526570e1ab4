"""Spaces for files that declare none. They yield to an environment's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_offline.data.io.limits import allocate, check_agents
from marl_offline.data.spaces import ActionSpace, Array, Box, Discrete, MultiDiscrete
from marl_offline.data.team import Team

Sliceable = Any  # an array, or anything like one with `shape` and `dtype`


def observation_box(shape: Sequence[int], dtype: Any) -> Box:
    pixels = dtype == np.uint8
    return Box(shape=tuple(shape) or (1,), dtype="uint8" if pixels else "float32", inferred=True)


def stored_actions(
    actions: Sliceable, shape: Sequence[int], legal: Sliceable = None
) -> ActionSpace:
    """The space of actions of one `shape`, by their stored type and never by their values."""
    columns = math.prod(shape)
    if legal is not None and columns == 1 and (actions.dtype.kind != "f" or legal.shape[-1] > 1):
        return Discrete(n=legal.shape[-1], inferred=True)
    if actions.dtype.kind == "f":
        return Box(shape=(columns,), inferred=True)
    counts = (np.reshape(actions[:], (-1, columns)).max(0, initial=0).astype(int) + 1).tolist()
    if columns == 1:
        return Discrete(n=counts[0], inferred=True)
    return MultiDiscrete(counts=tuple(counts), inferred=True)


def uniform_team(observations: Sliceable, action: ActionSpace, agent_axis: int | None) -> Team:
    """Agents that are all alike. Without an agent axis, there is one."""
    count = 1 if agent_axis is None else observations.shape[agent_axis]
    check_agents(count)
    box = observation_box(observations.shape[(agent_axis or 0) + 1 :], observations.dtype)
    return Team.unnamed([(box, action)] * count)


def side_by_side(arrays: Sequence[Array]) -> Array:
    """`[row, agent, width]` from one array for each agent, padded with zeros."""
    flat = [array.reshape(len(array), -1) for array in arrays]
    shape = (len(flat[0]), len(flat), max(array.shape[1] for array in flat))
    joined = allocate(shape, np.result_type(*flat))
    for index, array in enumerate(flat):
        joined[:, index, : array.shape[1]] = array
    return joined
