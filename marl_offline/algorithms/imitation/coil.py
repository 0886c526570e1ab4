"""Curriculum offline imitation learning (Liu et al., 2021).

Each stage clones the unused episodes that the current policy finds likeliest, then drops those
whose return is below a rising filter F. The policy so climbs from poor behaviour to good.

Departures, so that the curriculum fits any `steps`: the stage count is fixed and sets how many
episodes a stage picks; F follows their median return, since the lowest of many hardly rises; and
once the pool is empty, the remaining stages clone all the episodes that pass the filter.
"""

import math

import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import AlgorithmConfig, Early
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.whole_data import by_episode
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.masked import exclude
from marl_offline.networks.actors import Actor
from marl_offline.settings import Count, Fraction

TYPICAL = 0.9545  # an episode's score ignores its least likely 5% of steps


class COILConfig(AlgorithmConfig):
    stages: Count = 40
    """Stages of the curriculum. Each picks this fraction of the episodes."""
    filter_memory: Fraction = 0.7
    """τ in `F <- τ F + (1 - τ) R`. A higher value filters more slowly."""
    filter_quantile: Fraction = 0.5
    """R is this quantile of the picked returns. The paper has 0, the lowest."""
    pretraining: Early = 0.1
    """The share of the run that first clones all the data."""


class COIL(Algorithm):
    """Clones a curriculum of episodes that lie near the current policy."""

    name = "coil"
    Config = COILConfig

    config: COILConfig
    pool: Tensor
    filter: Tensor

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape(), std=1.0)
        self.focus = self.sampler.narrow()
        self.returns = self.sampler.episode_returns()
        self.register_buffer("pool", torch.ones_like(self.returns, dtype=torch.bool))
        self.register_buffer("filter", self.returns.quantile(1 - TYPICAL, 0).clamp(max=0))

    def phases(self) -> list[Phase]:
        config = self.config
        cloning = [Update(self.losses, {self.actor: config.learning_rate})]
        stage = Phase(cloning, (1 - config.pretraining) / config.stages, self.pick)
        return [Phase(cloning, config.pretraining), *[stage] * config.stages]

    def losses(self, batch: Batch) -> Losses:
        return {"actor_loss": cloning_loss(self.actor(batch.now), batch)}

    def nearness(self) -> Tensor:
        """Each episode's low quantile of log π(a|s). A team sums its agents' log-probabilities."""

        def measure(batch: Batch) -> Tensor:
            log_probs = self.actor(batch.now).log_prob(batch.now.actions) * batch.valid
            return log_probs.sum(-1, keepdim=True) if batch.team_reward else log_probs

        table, scores = self.sampler.scan(measure), torch.empty_like(self.pool, dtype=torch.float32)
        for episodes, rows in by_episode(self.sampler):
            rank = max(1, math.floor(TYPICAL * rows.shape[1]))
            scores[episodes] = table[rows].sort(1, descending=True).values[:, rank - 1]
        return scores

    def pick(self) -> None:
        config, picked = self.config, torch.zeros_like(self.pool)
        if self.pool.any():
            order = exclude(self.nearness(), self.pool).argsort(dim=0, descending=True, stable=True)
            picked.scatter_(0, order[: math.ceil(len(order) / config.stages)], True)
            picked &= self.pool
        active = picked.any(0)
        level = self.returns.where(picked, torch.nan).nanquantile(config.filter_quantile, 0)
        self.filter.copy_(
            self.filter.lerp(level, 1 - config.filter_memory).where(active, self.filter)
        )
        passing = self.returns >= self.filter.minimum(self.returns.amax(0))
        self.pool &= passing & ~picked
        self.focus.keep(picked.where(active, passing))
