"""Multi-agent PPO (Yu et al., 2022): A2C's networks, with several updates on the same episodes.

    L_π = L_PPO - β H(π)

Departures: those of `a2c`. Advantages come from the current critic in each update, and the value's
loss is not clipped.
"""

import copy

from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.online.a2c import A2C, A2CConfig, entropy_of
from marl_offline.algorithms.parts.ppo import CLIP, advantages_of, clipped_loss
from marl_offline.data.batching.batch import Batch
from marl_offline.settings import Count, Share


class MAPPOConfig(A2CConfig):
    clip: Share = CLIP
    """ε: how far an action's probability may move from that of the policy that played."""
    steps: Count = 4000


class MAPPO(A2C):
    """PPO on the latest episodes, with a central critic."""

    name = "mappo"
    Config = MAPPOConfig
    passes = 4

    config: MAPPOConfig

    def build(self) -> None:
        super().build()
        self.player = copy.deepcopy(self.actor).requires_grad_(False)

    def after_playing(self) -> None:
        self.player.load_state_dict(self.actor.state_dict())

    def losses(self, batch: Batch) -> Losses:
        config, now = self.config, batch.now
        advantages, losses = advantages_of(batch, self.value(batch.both)[0], config.trace)
        policy = self.actor(now)
        log_ratios = policy.log_prob(now.actions) - self.player(now).log_prob(now.actions)
        entropy = batch.mean(entropy_of(policy))
        loss = clipped_loss(batch, log_ratios, advantages, config.clip) - config.entropy * entropy
        return losses | {"actor_loss": loss, "entropy": entropy}
