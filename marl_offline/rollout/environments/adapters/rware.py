"""The multi-robot warehouse, RWARE (Papoudakis et al., 2021)."""

from enum import Enum
from typing import Any

import gymnasium

from marl_offline.errors import unknown
from marl_offline.rollout.environments.adapters.gymnasium import TupleTeam
from marl_offline.rollout.environments.options import require_step_limit


def make_warehouse(spec: Any, /, **arguments: Any) -> Any:
    """Takes RWARE's enums by name. Given text, it would pay no rewards and raise no error."""
    from rware.warehouse import ImageLayer, ObservationType, RewardType

    for key, kind in (("reward_type", RewardType), ("observation_type", ObservationType)):
        if key in arguments:
            arguments[key] = _member(kind, key, arguments[key])
    if (key := "image_observation_layers") in arguments:
        arguments[key] = [_member(ImageLayer, key, layer) for layer in arguments[key]]
    for key in ("max_steps", "max_inactivity_steps"):
        require_step_limit(key, arguments.get(key))
    return gymnasium.make(spec, disable_env_checker=True, **arguments)


def _member(kind: type[Enum], key: str, value: Any) -> Enum:
    members = {member.name.lower(): member for member in kind}
    name = str(getattr(value, "name", value))
    if name.lower() not in members:
        raise unknown(key, name, members)
    return members[name.lower()]


class Warehouse(TupleTeam):
    def render(self) -> Any:
        return self.env.unwrapped.render("rgb_array")  # it ignores its `render_mode`

    def _out_of_time(self) -> bool:
        """The work never ends: only a limit on steps, or on idle steps, stops it."""
        return True
