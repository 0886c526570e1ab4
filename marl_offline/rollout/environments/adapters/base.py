"""What each adapter provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from marl_offline.data.team import Team
from marl_offline.data.values import MASK_KEY


@dataclass
class Moment:
    """Raw values by agent name, after a reset or a step."""

    observations: dict[str, Any]  # of the agents that act next, or the final ones
    masks: dict[str, Any]
    rewards: dict[str, Any] = field(default_factory=dict)
    terminated: Collection[str] = ()  # at a terminal end, the whole team
    ended: bool = False
    won: float = math.nan
    info: Any = None  # of the whole team, in which figures are looked for
    infos: Mapping[str, Any] = field(default_factory=dict)  # or of each agent


class Adapter(ABC):
    team: Team
    copies = 32
    references: dict[str, Any] | None = None

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def reset(self, seed: int) -> Moment: ...

    @abstractmethod
    def step(self, actions: dict[str, Any]) -> Moment: ...

    def state(self) -> Any:
        """The global state, or None."""
        return None

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def mask_in(info: Any) -> Any:
    return info.get(MASK_KEY) if isinstance(info, Mapping) else None
