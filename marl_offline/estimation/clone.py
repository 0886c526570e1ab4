"""The logger's stand-in inside a world model.

Logged agents may have acted in concert, which separate clones would lose. So each agent has a few
clones, and at every step the whole team follows the same one of them, drawn at random.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.networks.actors import Actor
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import TeamSpec

HEADS = 3
ALONE = 0.02  # the weight of plain cloning, so that no head is left untrained


class Concert(Deployable):
    def __init__(self, layout: TeamSpec, actor: Actor) -> None:
        super().__init__(actor=actor)
        self.actor, self.noise_width = actor, layout.slots + 1

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        draws = [own.tempered(noise[..., 1:], 1) for own in self.actor.distributions(steps)]
        heads = (torch.special.ndtr(noise[:, 0, 0, 0]) * HEADS).long().clamp(max=HEADS - 1)
        return torch.stack(draws)[heads, torch.arange(len(heads))]


class Clone(Algorithm):
    actions = ("discrete", "continuous", "multi_discrete")

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape(), heads=HEADS)

    def deployed(self) -> Deployable:
        return Concert(self.layout, self.actor)

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, {self.actor: self.config.learning_rate})])]

    def losses(self, batch: Batch) -> Losses:
        now, heads = batch.now, self.actor.distributions(batch.now)
        log_probs = torch.stack([head.log_prob(now.actions) for head in heads])
        joint = (log_probs * batch.valid).sum(-1, keepdim=True)
        fit = joint.logsumexp(0) + ALONE * joint.mean(0)
        return {"actor_loss": -batch.mean(fit) / self.layout.agents}
