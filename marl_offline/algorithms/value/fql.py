"""Flow Q-learning (Park et al., 2025).

    L_v = ‖v(s, (1 - t) z + t a, t) - (a - z)‖²
    L_Q = (Q(s, a) - r - γ mean Q'(s+, μ(s+, z)))²
    L_μ = α ‖μ(s, z) - flow(s, z)‖² - Q(s, μ(s, z)) / mean |Q|

The flow v clones a behaviour with any number of modes. The actor μ stays near the flow's action
for the same noise z, and acts in one pass. Squares are means over the action's dimensions.
"""

import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.algorithms.parts.td3 import scale_free
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.networks.flows import Flow, OneStepActor
from marl_offline.networks.recipes import Deployable
from marl_offline.settings import Count, NonNegative


class FQLConfig(ReturnsConfig):
    alpha: NonNegative = 0.4
    """The weight of staying near the flow. A large value is cloning."""
    flow_steps: Count = 10
    """Euler steps from noise to the flow's action."""


class FQL(Algorithm):
    """A flow clone, and a one-step actor that leaves it for better values."""

    name = "fql"
    Config = FQLConfig
    actions = ("continuous",)
    refusal = "Its actor follows the slope of Q, which a choice lacks. Use td3_bc."

    config: FQLConfig

    def build(self) -> None:
        self.policy = OneStepActor(self.layout, self.config.shape())
        self.flow = Flow(self.layout, self.config.shape())
        self.q = QLearning(self, ensemble=2, has_policy=False)

    def deployed(self) -> Deployable:
        return self.policy

    def phases(self) -> list[Phase]:
        rate = self.config.learning_rate
        actor = Update(self.actor_losses, {self.policy: rate, self.flow: rate})
        return [Phase([Update(self.critic_losses, self.q.rates), actor])]

    def critic_losses(self, batch: Batch) -> Losses:
        with torch.no_grad():
            actions = self.policy.act(batch.next, _noise(batch.next))
            next_value = self.q.target(batch.next)(actions).mean(0)
        return self.q.losses(batch, self.q.online(batch.now), next_value)

    def actor_losses(self, batch: Batch) -> Losses:
        now, noise = batch.now, _noise(batch.now)
        with torch.no_grad():
            cloned = self.flow.action(now, noise, self.config.flow_steps)
        own = self.policy(now, noise)
        distance = (own - cloned).square().sum(-1) / now.legal.sum(-1)
        value = scale_free(self.q.online(now)(own.clamp(-1, 1)).mean(0), batch.valid)
        return {
            "policy_loss": batch.mean(self.config.alpha * distance - value),
            "flow_loss": batch.mean(self.flow.error(now)),
        }


def _noise(steps: Steps) -> Tensor:
    return torch.randn_like(steps.actions)
