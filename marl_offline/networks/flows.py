"""Flow matching for continuous actions, and an actor that takes a flow's place in one step."""

import torch
from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.network import Network
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import NetworkSpec, TeamSpec


class Flow(nn.Module):
    """A velocity that carries standard normal noise to logged actions, from time 0 to 1."""

    def __init__(self, layout: TeamSpec, shape: NetworkSpec) -> None:
        super().__init__()
        self.network = Network(layout, shape, layout.slots, extra=layout.slots + 1)

    def _velocity(self, features: Tensor, place: Tensor, time: Tensor) -> Tensor:
        return self.network.head(features, torch.cat([place, time], -1))[0]

    def error(self, steps: Steps) -> Tensor:
        noise, time = torch.randn_like(steps.actions), torch.rand_like(steps.actions[..., :1])
        noise, actions = noise * steps.legal, steps.actions * steps.legal
        velocity = self._velocity(self.network.encode(steps), noise.lerp(actions, time), time)
        return ((velocity - actions + noise) * steps.legal).square().sum(-1) / steps.legal.sum(-1)

    def action(self, steps: Steps, noise: Tensor, count: int) -> Tensor:
        """After `count` Euler steps."""
        features, place = self.network.encode(steps), noise * steps.legal
        for step in range(count):
            time = torch.full_like(place[..., :1], step / count)
            place = place + self._velocity(features, place, time) * steps.legal / count
        return place.clamp(-1, 1)


class OneStepActor(Deployable):
    """Turns noise into an action."""

    def __init__(self, layout: TeamSpec, shape: NetworkSpec) -> None:
        super().__init__(shape=shape)
        self.noise_width = layout.slots
        self.network = Network(layout, shape, layout.slots, extra=layout.slots)

    def forward(self, steps: Steps, noise: Tensor) -> Tensor:
        """Before it is clipped."""
        return self.network.head(self.network.encode(steps), noise * steps.legal)[0] * steps.legal

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        return self(steps, noise).clamp(-1, 1)
