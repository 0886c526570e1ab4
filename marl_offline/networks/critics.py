"""Per-agent value functions. Results have the ensemble axis first."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from einops import rearrange
from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.maths.distributions import Draws, pick
from marl_offline.networks.layers import first_member
from marl_offline.networks.network import Network
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import NetworkSpec, TeamSpec


@dataclass(frozen=True)
class ActionValues:
    """Q at some steps, as a function of the action. Actions may have a draw axis."""

    at: Callable[[Tensor], Tensor]
    steps: Steps
    state_value: Tensor | None = None
    tracks_gradients: bool = field(default_factory=torch.is_grad_enabled)

    def __call__(self, actions: Tensor) -> Tensor:
        return self.at(actions)

    @cached_property
    def logged(self) -> Tensor:
        with torch.set_grad_enabled(self.tracks_gradients):  # wherever it is first asked for
            return self.at(self.steps.actions)

    def expected(self, draws: Draws, temperature: Tensor | float | None = None) -> Tensor:
        """`E[min Q - τ log π]` over a policy's draws, with the least of the ensemble."""
        values = self.at(draws.actions).amin(0)
        return draws.mean(values if temperature is None else values - temperature * draws.log_probs)


class Value(nn.Module):
    def __init__(self, layout: TeamSpec, shape: NetworkSpec, ensemble: int = 1) -> None:
        super().__init__()
        self.network = Network(layout, shape, 1, ensemble=ensemble)

    def forward(self, steps: Steps) -> Tensor:
        return self.network(steps).squeeze(-1)


class Critic(Deployable):
    """Has one output for each discrete action, and takes any other kind of action as an input.

    `with_value` adds a state value, which for discrete actions is one more output.
    """

    def __init__(
        self, layout: TeamSpec, shape: NetworkSpec, ensemble: int = 1, with_value: bool = False
    ) -> None:
        super().__init__(shape=shape, ensemble=ensemble, with_value=with_value)
        self.discrete, self.with_value = layout.discrete, with_value
        if self.discrete:
            self.network = Network(layout, shape, layout.slots + with_value, ensemble=ensemble)
        else:
            self.network = Network(layout, shape, 1, extra=layout.slots, ensemble=ensemble)
            self.value = Value(layout, shape, ensemble) if with_value else None

    def forward(self, steps: Steps) -> ActionValues:
        features = self.network.encode(steps)
        if self.discrete:
            return self._from_table(self.network.head(features), steps)
        value = None if self.value is None else self.value(steps)
        return ActionValues(lambda a: self.network.head(features, a).squeeze(-1), steps, value)

    def _from_table(self, outputs: Tensor, steps: Steps) -> ActionValues:
        table = rearrange(outputs, "member ... choice -> member choice ...")
        value = table[:, -1] if self.with_value else None
        return ActionValues(lambda actions: pick(table, actions), steps, value)

    def first(self, steps: Steps, actions: Tensor) -> Tensor:
        """The first member's values, without the work of the others."""
        with first_member(self):
            return self(steps)(actions).squeeze(0)
