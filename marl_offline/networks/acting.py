"""When a policy takes its likeliest action, and when it samples."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from marl_offline.errors import InputError
from marl_offline.networks.backbones import Backbone
from marl_offline.networks.backbones.own import RECURRENT_LAYERS
from marl_offline.networks.recipes import Deployable
from marl_offline.settings import Fraction

Mode = Literal["greedy", "sample", "break_loops"] | Fraction  # a number is a temperature
Acting = Literal["auto"] | Mode
LONGEST_LOOP = 8  # steps
REPEATS = 2  # steps in a row that must repeat earlier ones
SAME_MARK = 1e-6  # relative


def require_deployable(actor: nn.Module, acting: Acting) -> None:
    """Refuse a policy that could not be saved, or would not act as it was trained."""
    if not isinstance(actor, Deployable):
        raise InputError(
            f"The policy {type(actor).__name__} should derive from Deployable, so that it can be "
            "saved. To change only its network, use backbone=."
        )
    stages = [part for part in actor.modules() if isinstance(part, Backbone)]
    inside = {layer for stage in stages for layer in stage.modules()}
    for layer in set(actor.modules()) - inside:
        if isinstance(layer, RECURRENT_LAYERS):
            raise InputError(
                f"The policy's {type(layer).__name__} would act with no memory. Put it in a "
                "backbone that has initial_memory and step."
            )
    if acting not in ("auto", "greedy", 0) and not actor.can_sample:
        raise InputError(f"acting={acting} needs a distribution, and this policy has none.")


class LoopWatch(nn.Module):
    """Notices that an agent has gone round in a loop, which a greedy one would never leave.

    Its memory holds that flag, then a mark of each recent observation, newest first. No mark is 0.
    """

    memory_width = LONGEST_LOOP + REPEATS
    weights: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("weights", torch.rand(width, generator=generator) + 0.5)

    def marks(self, observations: Tensor) -> Tensor:
        sums = (observations * self.weights).sum(-1, keepdim=True)
        return 1 + torch.maximum(sums, -math.pi * sums)  # a mirror image gets another mark

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """1 for each agent that has looped in this episode, and the next memory."""
        marks = torch.cat([self.marks(observations), memory[..., 1:]], -1)
        gaps = [
            (marks[..., age + 1 : age + 1 + LONGEST_LOOP] - marks[..., age, None]).abs()
            for age in range(REPEATS)
        ]
        looping = torch.stack(gaps).amax(0).amin(-1, keepdim=True) < SAME_MARK * marks[..., :1]
        looped = torch.maximum(memory[..., :1], looping.float())
        return looped, torch.cat([looped, marks[..., :-1]], -1)
