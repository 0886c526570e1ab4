"""Expected-max Q-learning (Ghasemipour et al., 2021).

    L_Q = (Q(s, a) - r - γ max_j mix Q'(s+, a_j))²,   a_1..a_N ~ μ(s+)

μ is fitted first and frozen; there is no actor. The authors published no code, so the ensemble
rule and the defaults are unverified. Discrete actions, our adaptation, take the exact expectation.
"""

from typing import Literal

import torch
from einops import rearrange

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import Early, ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Categorical, choices
from marl_offline.maths.weights import best_of_n_shares, min_max_mix
from marl_offline.networks.actors import Actor
from marl_offline.networks.generators import Autoregressive
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.selectors import BestProposal, LikeliestBest
from marl_offline.settings import Count, Fraction, Share


class EMaQConfig(ReturnsConfig):
    samples: Count = 3
    """N. 1 evaluates the behaviour; more samples are greedier, and find more of μ's errors."""
    critics: Count = 2
    """The size of the ensemble."""
    pessimism: Fraction = 1.0
    """The weight of the lowest critic, against the highest."""
    bins: Count = 40
    """Continuous: bins for each dimension of the behaviour model."""
    spread: Share | Literal["horizon"] = "horizon"
    """Continuous: the width of the draws, where 1 is the model's own. `horizon` is
    1/√[stretch](algorithms.md#long-episodes), since their noise adds up over an episode."""
    pretraining: Early = 0.5
    """The share of the run that fits μ."""


class EMaQ(Algorithm):
    """The best of N samples from a model of the behaviour."""

    name = "emaq"
    Config = EMaQConfig

    config: EMaQConfig

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.q = QLearning(self, config.critics, acts=True, has_policy=layout.discrete)
        shape, stretch = config.shape(), self.sampler.windows.stretch
        spread = stretch**-0.5 if config.spread == "horizon" else config.spread
        self.behaviour = (
            Actor(layout, shape)
            if layout.discrete
            else Autoregressive(layout, shape, config.bins, spread)
        )

    def deployed(self) -> Deployable:
        choice = (self.config.samples, self.config.pessimism)
        if isinstance(self.behaviour, Actor):
            return LikeliestBest(self.layout, self.q.local, self.behaviour, *choice)
        return BestProposal(self.layout, self.q.local, self.behaviour, *choice)

    def phases(self) -> list[Phase]:
        config = self.config
        cloning = Update(self.behaviour_losses, {self.behaviour: config.learning_rate})
        critic = Update(self.critic_losses, self.q.rates)
        return [Phase([cloning], config.pretraining), Phase([critic], 1 - config.pretraining)]

    def behaviour_losses(self, batch: Batch) -> Losses:
        if isinstance(self.behaviour, Actor):
            return {"behaviour_loss": cloning_loss(self.behaviour(batch.now), batch)}
        return {"behaviour_loss": -batch.mean(self.behaviour.log_prob(batch.now))}

    def critic_losses(self, batch: Batch) -> Losses:
        ahead, config, next_policy = batch.next, self.config, None
        with torch.no_grad():
            next_values = self.q.target(ahead)
            if self.layout.discrete:
                table = min_max_mix(next_values(choices(ahead.legal)), config.pessimism)
                shares = best_of_n_shares(table, self.behaviour(ahead).probs, config.samples)
                next_value = (shares * table).sum(0)
                logits = rearrange(shares.clamp(min=1e-30).log(), "choice ... -> ... choice")
                next_policy = Categorical(logits, ahead.legal)
            else:
                noise = self.behaviour.noise(ahead, config.samples)
                proposals = self.behaviour.propose(ahead, noise)
                next_value = min_max_mix(next_values(proposals), config.pessimism).amax(0)
        values = self.q.online(batch.now)
        losses = self.q.losses(batch, values, next_value, next_values, next_policy)
        return losses | self.q.teaching(batch, values, self.behaviour)
