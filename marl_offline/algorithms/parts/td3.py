"""What TD3+BC and ReBRAC share: networks, a smoothed target policy and a scale-free value term."""

import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.distributions import Categorical, Distribution, Draws, Gaussian
from marl_offline.maths.masked import agent_mean
from marl_offline.networks.actors import Actor
from marl_offline.settings import Count, NonNegative, Positive


class TD3Config(ReturnsConfig):
    target_noise: Positive = 0.2
    """The deviation of the noise on continuous target actions."""
    noise_clip: NonNegative = 0.5
    """The bound on that noise."""
    actor_every: Count | None = None
    """Critic updates for each update of the actor: 2 for continuous actions, 1 for discrete."""
    target_every: Count = 2


class TD3(Algorithm):
    """The networks and the order of updates. Subclasses give the two losses."""

    config: TD3Config

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape(), std=self.config.target_noise)
        self.target_actor = self.target_of(self.actor)
        self.q = QLearning(self, ensemble=2)

    def phases(self) -> list[Phase]:
        every = self.config.actor_every or (1 if self.layout.discrete else 2)
        actor = Update(self.actor_losses, {self.actor: self.config.learning_rate}, every)
        return [Phase([Update(self.critic_losses, self.q.rates), actor])]

    def critic_losses(self, batch: Batch) -> Losses:
        raise NotImplementedError

    def actor_losses(self, batch: Batch) -> Losses:
        raise NotImplementedError


def smoothed(policy: Distribution, clip: float) -> Draws:
    """A continuous policy's action with clipped noise, or a discrete one's likeliest."""
    if isinstance(policy, Categorical):
        zeros = torch.zeros_like(policy.log_probs[:1])
        return Draws(policy.mode[None], zeros, zeros)
    assert isinstance(policy, Gaussian)
    noise = (policy.raw_sample(1) - policy.mean).clamp(-clip, clip)
    return Draws.single(policy.bounded(policy.mean + noise)[0])


def intended(policy: Distribution) -> Draws:
    """What the actor is improved on: its action without noise, or all its discrete ones."""
    return Draws.single(policy.mode) if isinstance(policy, Gaussian) else policy.draws()


def scale_free(values: Tensor, mask: Tensor) -> Tensor:
    """`Q / sg(mean |Q|)`, with each agent's own mean."""
    with torch.no_grad():
        size = agent_mean(values.abs(), mask).clamp(min=1e-6)
    return values / size
