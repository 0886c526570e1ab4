"""ICQ, and then improvement of its team inside a learned model of the task.

    1. ICQ gives the policy π_0.
    2. A world model learns from the logs, and is measured on held-out episodes.
    3. A central value V learns π_0's returns in the model.
    4. PPO improves π there:     L_π = L_PPO + β KL(π_0 ‖ π) + η KL(uniform ‖ π)

β grows with the variance of the model's lasting error, where it has too few endings to learn from,
and where it distrusts π_0's own rollouts. A step with distrust u counts (1 - u), and the worst that
the logs show counts u. Continuous actions take KL(π ‖ π_0), since a Gaussian would widen to escape
the other direction.
"""

import copy
from dataclasses import replace
from typing import Annotated, Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from marl_offline.algorithms.base import Losses, Phase, Update
from marl_offline.algorithms.config import Memory, Widths
from marl_offline.algorithms.parts.imagination import STEPS, Imagination
from marl_offline.algorithms.parts.limits import PRICE_RATE
from marl_offline.algorithms.parts.model_error import (
    lasting_error,
    lost_rollouts,
    unlearned_endings,
)
from marl_offline.algorithms.parts.modelling import RECURRENT_MEMORY, model_updates
from marl_offline.algorithms.parts.ppo import CLIP, advantages_of, clipped_loss
from marl_offline.algorithms.team.icq import ICQ, ICQConfig
from marl_offline.data.batching.batch import Batch
from marl_offline.maths.divergences import kl
from marl_offline.maths.masked import agent_mean
from marl_offline.networks.critics import Value
from marl_offline.networks.dynamics.model import WorldModel
from marl_offline.networks.dynamics.report import report
from marl_offline.settings import Count, NonNegative, Positive

SHARES = (40, 30, 4, 26)  # of the four phases
TRACE = 0.8  # λ of the imagined returns
ANCHORING, CONTINUOUS_ANCHORING = 0.02, 0.25
ERROR_WEIGHT = 4.0  # in β, of the variance of the model's lasting error
EXPLORATION = 0.01  # η
WORST_VALUE, WORST_RATE = 2.0, 0.01  # deviations below the mean, and how fast it follows batches


class MBICQConfig(ICQConfig):
    steps: Count = 10_000
    anchoring: NonNegative | None = None
    """β for a model without lasting errors: the weight of the divergence from ICQ's policy. By
    default 0.02, or 0.25 for continuous actions."""
    improvement_learning_rate: Positive = 1e-3
    """The policy's rate inside the model."""
    models: Annotated[Count, Field(ge=2, le=32)] = 3
    """Members of the world model's ensemble."""
    model_hidden: Widths | None = None
    """Their hidden widths, if not `hidden`."""
    model_memory: Memory | None = None
    """Earlier steps that the model reads. By default 2 with a recurrent network, and else 0."""

    @model_validator(mode="after")
    def _models_the_team(self) -> Self:
        if self.isolated:
            raise ValueError(
                "mb_icq learns one model of the whole team, so it cannot isolate learners with "
                "sharing=independent reward=own"
            )
        return self


class MBICQ(ICQ):
    """ICQ, and then PPO inside a world model, as far as that can be trusted."""

    name = "mb_icq"
    Config = MBICQConfig

    config: MBICQConfig
    anchoring: Tensor  # β
    worst_value: Tensor

    def build(self) -> None:
        super().build()
        if self.sampler.grows:  # an environment takes the model's place
            return
        config, layout, logs = self.config, self.layout, self.sampler
        usual = RECURRENT_MEMORY * config.any_recurrent()
        memory = usual if config.model_memory is None else config.model_memory
        hidden = config.model_hidden or config.hidden
        self.model = WorldModel(logs, layout, hidden, config.models, memory)

        steps = logs.windows.count * logs.windows.length
        self.imagination = Imagination(logs, self.model, -(-steps // STEPS), self.limits)
        self.rollouts = self.imagination.rollouts
        central = replace(config.critic_shape(), reads_state=True)
        self.value = Value(replace(layout, stored_state_width=0), central)
        self.anchor = copy.deepcopy(self.actor).requires_grad_(False)

        rewards = self.model.logs.take("rewards", self.model.fitted)
        rewards = rewards.mean(1, keepdim=True) if logs.windows.team_reward else rewards
        self.worst_reward = logs.scaling.reward(rewards.amin(0))
        self.register_buffer("worst_value", torch.zeros(layout.agents))
        self.register_buffer("anchoring", torch.tensor(torch.finfo().max))

    def phases(self) -> list[Phase]:
        (icq,), config = super().phases(), self.config
        if self.sampler.grows:
            return [icq]
        value: dict[nn.Module, float] = {self.value: config.critic_rate}
        fitting = model_updates(self.model, self.sampler, self.model.draw, config.learning_rate)
        evaluation = Update(lambda batch: self.advantages(batch)[1], value, source=self.imagine)
        rates = {self.actor: config.improvement_learning_rate, **value}
        rates |= {self.limits.prices: PRICE_RATE} if self.limits else {}
        improvement = Update(self.improvement_losses, rates, source=self.imagine)
        return [
            Phase(icq.updates, SHARES[0]),
            Phase(fitting, SHARES[1]),
            Phase([evaluation], SHARES[2], self.enter_model),
            Phase(
                [improvement], SHARES[3], self.set_anchor, restarts=[*rates.keys() - value.keys()]
            ),
        ]

    def findings(self) -> dict[str, Any]:
        if self.sampler.grows:
            return {}
        return {"model": {"anchoring": float(self.anchoring)} | report(self.model)}

    # The model

    def enter_model(self) -> None:
        self.model.calibrate()
        for _ in range(STEPS):
            self.imagination.advance(self.actor)

    def imagine(self) -> Batch:
        self.imagination.advance(self.actor)
        batch = self.imagination.draw()
        return self.limits.priced(batch, self.imagination.costs(batch)) if self.limits else batch

    # Improvement inside it

    def set_anchor(self) -> None:
        self.anchor.load_state_dict(self.actor.state_dict())
        error = ERROR_WEIGHT * lasting_error(self.model, self.value, self.sampler).square()
        error += unlearned_endings(self.sampler.data)
        error += lost_rollouts(self.imagination.mean_distrust())
        usual = CONTINUOUS_ANCHORING if self.layout.kind == "continuous" else ANCHORING
        self.anchoring.copy_(
            error + (usual if self.config.anchoring is None else self.config.anchoring)
        )

    def advantages(self, batch: Batch) -> tuple[Tensor, Losses]:
        values, distrust = self.value(batch.both)[0], self.imagination.of(batch, "distrust")
        worst = self.worst_return(values[:, :-1].detach(), batch.valid)
        reward, discount = batch.reward.lerp(worst, distrust), batch.discount * (1 - distrust)
        advantages, losses = advantages_of(
            replace(batch, reward=reward, discount=discount), values, TRACE
        )
        return advantages, losses | {"distrust": batch.mean(distrust)}

    def worst_return(self, values: Tensor, valid: Tensor) -> Tensor:
        """The worst logged reward, and then the value of a bad state."""
        mean = agent_mean(values, valid)
        low = mean - WORST_VALUE * agent_mean((values - mean).square(), valid).sqrt()
        least = torch.where(valid > 0, values, mean).amin((0, 1))
        self.worst_value.lerp_(least.maximum(low), WORST_RATE)
        worst = self.worst_reward - (self.limits.dearest() if self.limits else 0)
        return worst + self.sampler.windows.discount * self.worst_value

    def improvement_losses(self, batch: Batch) -> Losses:
        (advantages, losses), kept = self.advantages(batch), self.imagination.of
        policy, anchor = self.actor(batch.now), self.anchor(batch.now)
        log_ratios = policy.log_prob(kept(batch, "chosen")) - kept(batch, "log_probs")
        pair = (policy, anchor) if self.layout.kind == "continuous" else (anchor, policy)
        divergence, narrowness = batch.mean(kl(*pair)), batch.mean(kl(policy.uniform(), policy))
        penalty = self.anchoring * divergence + EXPLORATION * narrowness
        loss = clipped_loss(batch, log_ratios, advantages, CLIP) + penalty
        if self.limits:
            losses |= self.limits.price_losses(batch, self.imagination.costs(batch))
        return losses | {"improvement_loss": loss, "divergence": divergence}
