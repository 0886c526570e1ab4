"""The sizes that a team's networks are built for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from marl_offline.data.team import ActionKind, Sharing, Team


@dataclass(frozen=True)
class NetworkSpec:
    """One network's architecture. A GRU follows the first hidden layer, at its width."""

    hidden: tuple[int, ...]
    recurrent: bool = False
    activation: Literal["relu", "silu"] = "relu"
    layer_norm: bool = False
    reads_state: bool = False
    length_layer: bool = False


@dataclass(frozen=True)
class TeamSpec:
    team: Team
    sharing: Sharing = "shared"
    agent_ids: bool = True
    last_action: bool = False
    stored_state_width: int = 0  # without a stored state, the joined observations stand in

    @property
    def agents(self) -> int:
        return len(self.team)

    @property
    def kind(self) -> ActionKind:
        return self.team.action_kind

    @property
    def discrete(self) -> bool:
        return self.kind == "discrete"

    @cached_property
    def weight_sets(self) -> list[int]:
        return self.team.weight_sets(self.sharing)

    @cached_property
    def slots(self) -> int:
        """The number of discrete choices, or the width of an action vector."""
        return self.team.action_slots().shape[1]

    @property
    def id_width(self) -> int:
        """Ids are needed only where agents share weights."""
        return self.agents if self.agent_ids and len(set(self.weight_sets)) < self.agents else 0

    @property
    def observation_width(self) -> int:
        return self.team.observation_width + self.last_action * self.slots

    @property
    def state_width(self) -> int:
        return self.stored_state_width or self.agents * self.team.observation_width
