"""Behaviour cloning: maximise the likelihood of the logged actions."""

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.data.batch import Batch
from marl_offline.maths.masked import masked_mean
from marl_offline.networks.actors import Actor


class BC(Algorithm):
    name = "bc"
    actions = ("discrete", "continuous", "multi_discrete")

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, {self.actor: self.config.learning_rate})])]

    def losses(self, batch: Batch) -> Losses:
        log_probs = self.actor(batch.now).log_prob(batch.now.actions)
        return {"actor_loss": -masked_mean(log_probs, batch.valid)}
