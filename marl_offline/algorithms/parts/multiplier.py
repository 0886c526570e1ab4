"""Learned positive weights: Lagrange multipliers and temperatures."""

import math

from torch import Tensor

from marl_offline.networks.layers import PerAgent
from marl_offline.networks.specs import TeamSpec


class Multiplier(PerAgent):
    """`exp(ℓ)` for each agent, shared as the networks' weights are. ℓ stays within `limits`."""

    def __init__(
        self, layout: TeamSpec, start: float = 1.0, limits: tuple[float, float] = (-10.0, 10.0)
    ) -> None:
        super().__init__(layout.weight_sets, 1, math.log(start))
        self.limits = limits

    def forward(self) -> Tensor:
        self.value.data.clamp_(*self.limits)
        return super().forward()[:, 0].exp()

    def penalty(self, excess: Tensor) -> Tensor:
        """`η · excess`, whose descent shrinks the excess and raises η while it is positive.

        ℓ follows the excess itself, not η times it, so that a large η can fall as fast as it rose.
        """
        weight = self()
        return weight.detach() * excess + (weight.detach() / weight).log() * excess.detach()
