"""A central critic, which sees what every agent does."""

from dataclasses import replace

import torch
from torch import Tensor

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.networks.layers import join
from marl_offline.networks.network import Network
from marl_offline.networks.specs import NetworkSpec, TeamSpec


class JointCritic(Critic):
    """`Q_i(s, a_i, a_-i)`, on the agent's own observations and, with `reads_state`, the state.

    Calling it gives values of the agent's own action, while teammates keep their logged ones.
    With discrete actions, `with_value` adds a value that does not depend on the agent's own.
    """

    others: Tensor

    def __init__(
        self,
        layout: TeamSpec,
        shape: NetworkSpec,
        ensemble: int = 1,
        reads_state: bool = True,
        with_value: bool = False,
    ) -> None:
        super().__init__(layout, shape, ensemble)
        self.with_value = with_value
        self.pooled = layout.pooled
        slots, joint = layout.slots, layout.slots * (1 if self.pooled else layout.agents)
        outputs, extra = (slots + with_value, joint) if self.discrete else (1, slots + joint)
        self.network = Network(
            layout, replace(shape, reads_state=reads_state), outputs, extra, ensemble
        )
        others = (1 - torch.eye(joint // slots)).repeat_interleave(slots, 1)
        self.register_buffer("others", others, persistent=False)

    def forward(self, steps: Steps) -> ActionValues:
        return self._facing(self.network.encode(steps), steps, steps.actions)

    def together(self, steps: Steps) -> ActionValues:
        """Values of whole joint actions. Only continuous ones may have a draw axis."""
        features = self.network.encode(steps)
        return ActionValues(lambda actions: self._facing(features, steps, actions)(actions), steps)

    def _facing(self, features: Tensor, steps: Steps, joint: Tensor) -> ActionValues:
        """Values of each agent's action, while its teammates take their parts of `joint`."""
        if self.discrete:
            joint = joint[..., None] == torch.arange(steps.legal.shape[-1], device=joint.device)
        present = steps.present[..., None]
        if self.pooled:  # the mean of their actions
            others = (present.sum(-2, keepdim=True) - present).clamp(min=1)
            teammates = ((joint * present).sum(-2, keepdim=True) - joint * present) / others
        else:
            teammates = (joint * present).flatten(-2)[..., None, :] * self.others
        if self.discrete:
            return self._from_table(self.network.head(features, teammates), steps)
        return ActionValues(
            lambda actions: self.network.head(features, join([actions, teammates])).squeeze(-1),
            steps,
        )
