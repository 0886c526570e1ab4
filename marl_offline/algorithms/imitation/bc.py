"""Behaviour cloning: maximise the likelihood of the logged actions.

With `top`, only the episodes of highest return are cloned (Chen et al., 2021). Continuous
actions get a Gaussian with one learned deviation, whose mean is fitted by squared error.
"""

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import AlgorithmConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.weights import top_share
from marl_offline.networks.actors import Actor
from marl_offline.settings import Share


class BCConfig(AlgorithmConfig):
    top: Share = 1.0
    """The share of episodes to clone, from the highest return down. Ties stay or go together."""


class BC(Algorithm):
    """Maximum likelihood, on all episodes or the best."""

    name = "bc"
    Config = BCConfig
    actions = ("discrete", "continuous", "multi_discrete")

    config: BCConfig

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        if self.config.top < 1:
            returns = self.sampler.episode_returns()
            self.focus = self.sampler.narrow()
            self.focus.keep(top_share(returns, returns.isfinite(), self.config.top))

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, {self.actor: self.config.learning_rate})])]

    def losses(self, batch: Batch) -> Losses:
        return {"actor_loss": cloning_loss(self.actor(batch.now), batch)}
