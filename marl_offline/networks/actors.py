"""What gets deployed: networks that choose actions from local observations."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from marl_offline.data.batch import Steps
from marl_offline.errors import unknown
from marl_offline.maths.distributions import Categorical, Distribution, Factored, Gaussian
from marl_offline.networks.layers import PerAgent
from marl_offline.networks.layout import Layout, Shape
from marl_offline.networks.network import Network

LOG_STD_RANGE = (-5.0, 2.0)


class Deployable(nn.Module):
    """A module that a policy file can rebuild from its `recipe`, without any algorithm."""

    kinds: ClassVar[dict[str, Callable[..., "Deployable"]]] = {}
    noise_width = 0  # standard normal values that `act` needs for each agent

    def __init_subclass__(cls) -> None:
        Deployable.kinds[cls.__name__] = cls

    def __init__(self, **arguments: Any) -> None:
        """`arguments` are those of the subclass, after `layout`."""
        super().__init__()
        self.recipe = {"kind": type(self).__name__} | {k: _stored(v) for k, v in arguments.items()}

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        raise NotImplementedError


def _stored(argument: Any) -> Any:
    if isinstance(argument, Deployable):
        return argument.recipe
    return {"kind": "Shape"} | asdict(argument) if isinstance(argument, Shape) else argument


def rebuild(layout: Layout, recipe: Any) -> Any:
    if not isinstance(recipe, dict):
        return tuple(recipe) if isinstance(recipe, list) else recipe
    arguments = {key: rebuild(layout, value) for key, value in recipe.items() if key != "kind"}
    if recipe["kind"] == "Shape":
        return Shape(**arguments)
    if recipe["kind"] not in Deployable.kinds:
        raise unknown("kind of policy", recipe["kind"], Deployable.kinds)
    return Deployable.kinds[recipe["kind"]](layout, **arguments)


class Actor(Deployable):
    """A distribution over an agent's legal actions, deployed as its mode.

    Continuous actions get a Gaussian with a tanh on its mean and one learned deviation for all
    states, or a fixed `std`. A `squashed` one has the tanh on its samples instead, and a
    deviation that depends on the state.
    """

    def __init__(
        self, layout: Layout, shape: Shape, squashed: bool = False, std: float | None = None
    ) -> None:
        super().__init__(shape=shape, squashed=squashed, std=std)
        self.layout, self.squashed, self.std = layout, squashed, std
        learns_std = layout.kind == "continuous" and std is None
        self.network = Network(layout, shape, layout.slots * (1 + (learns_std and squashed)))
        if learns_std and not squashed:
            self.log_std = PerAgent(layout.weight_sets, layout.slots, -0.5)

    def forward(self, steps: Steps) -> Distribution:
        outputs = self.network(steps)[0]
        if self.layout.discrete:
            return Categorical(outputs, steps.legal)
        if self.layout.kind == "multi_discrete":
            return Factored(outputs, steps.legal, self.layout.team.action_columns)
        if self.std is not None:
            log_std = torch.full_like(outputs[0, 0], self.std).log()
        elif self.squashed:
            outputs, log_std = outputs.chunk(2, -1)
        else:
            log_std = self.log_std()
        mean = outputs if self.squashed else outputs.tanh()
        return Gaussian(mean, log_std.clamp(*LOG_STD_RANGE), steps.legal, self.squashed)

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        return self(steps).mode
