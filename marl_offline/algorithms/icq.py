"""Implicit Constraint Q-learning (Yang et al., "Believe What You See", NeurIPS 2021).

The best policy within a KL bound of the behaviour μ is π* = μ ρ, where

    ρ(s, a) = exp(Q(s, a) / α) / Z(s),      Z(s) = E_μ exp(Q(s, ·) / α)

so both losses need only what μ does, weighted by ρ. The team's value mixes per-agent values,
Q_tot = Σ w_i(s) Q_i + b(s), which factors ρ into one weight for each agent:

    δ_t = r_t + γ ρ Q'_tot(t + 1) - Q'_tot(t)
    L_Q = (Q_tot(t) - Q'_tot(t) - Σ_k (γλ)^k δ_{t+k})²
    L_π = -Σ_i ρ_i log π_i(a_i | h_i),      ρ_i = exp(w_i Q_i / α) / Z_i

Each departure from the paper has a switch in `ICQConfig`.

A time-out has no logged next action. A target on logged actions then bootstraps from a state
value, which is fitted to the ρ-weighted Q of logged actions.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import Decay, MixingConfig, OptimiserName, Widths
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.coordination import Coordination, Teammates, adjustments
from marl_offline.data.batch import Batch
from marl_offline.maths.distributions import Distribution, Draws
from marl_offline.maths.masked import agent_mean, exclude, masked_mean
from marl_offline.maths.returns import traced_return
from marl_offline.maths.weights import batch_softmax, capped_exp, effective_share, log_partition
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.networks.mixers import Mixing, make_mixer
from marl_offline.settings import Count, Fraction, Positive

DEVIATION_RATE = 0.02  # how fast the temperatures' unit follows the batches
LEAST_DEVIATION = 0.6  # of scaled reward; a critic errs more on rare actions than its fit shows


class ICQConfig(MixingConfig):
    steps: Count = 6000
    hidden: Widths = (128, 128, 128)
    length_layer: bool = True
    optimiser: OptimiserName = "muon"
    weight_decay: Decay = 0.25

    temperature: Positive = 0.3
    """α in the policy's weights. A large value is cloning."""
    target_temperature: Positive = 2.0
    """α in the critic's target. A large value evaluates the behaviour, as SARSA does."""
    relative_temperature: bool = True
    """Count both in deviations of the logged steps' advantages, and not in scaled reward."""
    normaliser: Literal["behaviour", "batch"] = "behaviour"
    """Estimate Z in each state with a cloned behaviour, or by a softmax over the batch."""
    trace: Fraction = 0.0
    """λ of the returns. Above 0, a window has 4 steps by default."""
    expected_target: bool = True
    """With `normaliser=behaviour`, average the target over μ, not over one logged action."""
    expected_policy: bool = True
    """With `normaliser=behaviour` and discrete actions, average the policy's loss over μ too."""
    coordinate: bool = True
    """With `normaliser=behaviour` and a mixer, weigh actions by how they suit the teammates'."""
    early_focus: Decay = 3.5
    """A step counts exp(-this × its time / the longest episode) in the policy's loss."""
    max_weight: Positive | None = 100.0
    """The cap on exp(advantage / α)."""
    as_released: bool = False
    """Follow the authors' code: its λ-return, w_i outside the exponent, and no b(s)."""
    samples: Count = 4
    """Actions in an expectation, where they cannot all be listed."""
    coordination_hidden: Widths = (32, 32)
    """The hidden widths of the networks that read teammates' actions."""

    def window_length(self) -> int:
        return self.window or max(super().window_length(), 4 if self.trace else 1)


@dataclass(frozen=True)
class Critique:
    """A critic's view of some steps. `draws` are of μ, or of π under the batch softmax."""

    values: ActionValues
    mixing: Mixing
    draws: Draws
    teammates: Teammates | None = None

    def table(self, values: ActionValues) -> Tensor:
        """`values` of the logged action, and then of each draw."""
        return torch.cat([values(self.values.steps.actions), values(self.draws.actions)[0]])

    def advantages(self, values: ActionValues) -> Tensor:
        table = self.table(values)
        return table - self.draws.mean(table[1:])


class ICQ(Algorithm):
    name = "icq"
    Config = ICQConfig
    actions = ("discrete", "continuous", "multi_discrete")

    deviation: Tensor

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.by_batch = config.normaliser == "batch"
        self.expects = config.expected_target and not self.by_batch
        mixer = config.mixer_for(layout.agents, "linear")
        self.mixed = mixer != "none"

        self.actor = Actor(layout, config.shape(), heads=1 if self.by_batch else 2)  # π, then μ
        self.critic = Critic(layout, config.critic_shape(), with_value=not self.expects)
        widths = (config.mixer_hidden, config.mixer_width)
        self.mixer = make_mixer(mixer, layout, *widths, bias=not config.as_released)
        self.target_critic = self.target_of(self.critic)
        self.target_mixer = self.target_of(self.mixer)
        self.coordination = None
        if config.coordinate and self.mixed and layout.agents > 1 and not self.by_batch:
            shape = replace(config.shape(config.coordination_hidden), length_layer=False)
            self.coordination = Coordination(layout, shape)
        self.register_buffer("deviation", torch.ones(layout.agents))

    def phases(self) -> list[Phase]:
        config = self.config
        rates: dict[nn.Module, float] = {self.actor: config.learning_rate}
        rates |= {self.critic: config.critic_rate, self.mixer: config.critic_rate}
        if self.coordination is not None:
            rates[self.coordination] = config.critic_rate
        return [Phase([Update(self.losses, rates)])]

    def losses(self, batch: Batch) -> Losses:
        config, now = self.config, batch.now
        heads = self.actor.distributions(now)
        policy, behaviour = heads[0], heads[-1]
        values, mixing = self.critic(now), self.mixer(now)
        with torch.no_grad():
            coordination = self.coordination
            teammates = coordination(now, policy.mode, behaviour) if coordination else None
            critique = Critique(values, mixing, behaviour.draws(config.samples), teammates)
            target = self.returns(batch)
            focus = (-config.early_focus * self.sampler.progress(batch)).exp()
            focus = focus / agent_mean(focus, batch.valid).clamp(min=1e-10)

        team_value = mixing(values.logged[0])
        losses = self.policy_losses(batch, policy, critique, focus)
        losses["critic_loss"] = masked_mean((team_value - target).square(), batch.has_target)
        losses["q"] = masked_mean(team_value, batch.valid)
        if not self.by_batch:
            losses["behaviour_loss"] = cloning_loss(behaviour, batch, focus)
        if self.coordination is not None:
            losses |= self.coordination.losses(batch, target - team_value, behaviour)
        if values.state_value is not None:
            errors = (values.state_value[0] - values.logged[0].detach()).square()
            rho = self.team_weights(batch, replace(critique, teammates=None)).detach()
            losses["value_loss"] = masked_mean(rho * errors, batch.valid)
        if config.relative_temperature:
            losses["deviation"] = self.follow_deviation(batch, critique, target)
        return losses

    def policy_losses(
        self, batch: Batch, policy: Distribution, critique: Critique, focus: Tensor
    ) -> Losses:
        """Regression on μ's actions, weighted by ρ_i."""
        config, draws = self.config, critique.draws
        lists_actions = config.expected_policy and self.layout.discrete and not self.by_batch
        with torch.no_grad():
            weights = self.weights(critique, config.temperature)
            focus = focus * critique.mixing.credit if config.as_released else focus
            shares = self.tilted(critique, config.temperature) if lists_actions else None
        if shares is None:
            loss = cloning_loss(policy, batch, weights * focus)
        else:
            log_probs = (shares * policy.log_prob(draws.actions)).sum(0)
            loss = -masked_mean(focus * log_probs, batch.valid)
        return {"actor_loss": loss, "effective_share": effective_share(weights, batch.valid).mean()}

    def returns(self, batch: Batch) -> Tensor:
        """The critic's target, from the target networks."""
        config, ahead = self.config, batch.next
        values, mixing = self.target_critic(ahead), self.target_mixer(ahead)
        draws = self.actor.distributions(ahead)[-1].draws(config.samples)
        critique, taken = Critique(values, mixing, draws), mixing(values.logged[0])
        if values.state_value is None:
            shares = self.tilted(critique, config.target_temperature)
            value = mixing((shares * values(draws.actions)[0]).sum(0))
        else:
            acted = batch.anyone(ahead.acted) if self.mixed else ahead.acted
            weighted = self.team_weights(batch, critique) * taken
            value = torch.where(acted > 0, weighted, mixing(values.state_value[0]))
        if not config.trace:
            return batch.target(value)
        value, taken = batch.stand_in(value, ahead.present), batch.stand_in(taken, ahead.acted)
        followed = value if config.as_released else taken
        return traced_return(
            batch.reward, batch.discount, value, followed, config.trace * batch.goes_on
        )

    def exponents(self, critique: Critique, temperature: float) -> Tensor:
        """`w_i (Q_i - E Q_i) / α` of the logged action, then of each draw. Z cancels the offset."""
        config, alpha = self.config, temperature * self.deviation
        cap = math.log(config.max_weight or math.inf)
        exponents = critique.advantages(critique.values) / alpha
        if not config.as_released:
            exponents = exponents * critique.mixing.credit
        if (teammates := critique.teammates) is None:
            return exponents.clamp(max=cap)
        surplus, kept = adjustments(
            critique.advantages(teammates.surplus) / alpha,
            critique.table(teammates.company),
            critique.draws.log_shares,
            teammates.log_chance,
        )
        return exclude((exponents + surplus).clamp(max=cap), kept)

    def tilted(self, critique: Critique, temperature: float) -> Tensor:
        """μ ρ_i of each draw."""
        return (critique.draws.log_shares + self.exponents(critique, temperature)[1:]).softmax(0)

    def weights(self, critique: Critique, temperature: float) -> Tensor:
        """ρ_i of each agent's logged action."""
        exponents, acted = self.exponents(critique, temperature), critique.values.steps.acted
        if self.by_batch:
            return batch_softmax(exponents[0], acted)
        log_weights = exponents[0] - log_partition(exponents[1:], critique.draws.log_shares)
        return capped_exp(log_weights * acted, self.config.max_weight or 1e20)

    def team_weights(self, batch: Batch, critique: Critique) -> Tensor:
        """ρ of the logged joint action, at the target's temperature."""
        values, temperature = critique.values, self.config.target_temperature
        if self.by_batch:
            acted = batch.anyone(values.steps.acted) if self.mixed else values.steps.acted
            scores = critique.mixing(values.logged[0]) / (temperature * self.deviation)
            return batch_softmax(scores, acted)
        weights = self.weights(critique, temperature)
        return weights.prod(-1, keepdim=True) if self.mixed else weights

    @torch.no_grad()
    def follow_deviation(self, batch: Batch, critique: Critique, target: Tensor) -> Tensor:
        """Track the size of `target - V(s)`: the actions' effect, and the critic's error.

        A noisy critic then moves the policy less, and a team's KL bound does not grow with it.
        """
        draws, known = critique.draws, batch.has_target
        state_value = critique.mixing(draws.mean(critique.values(draws.actions)[0]))
        size = agent_mean((target - state_value).square(), known).sqrt().clamp(min=LEAST_DEVIATION)
        self.deviation.lerp_(size, DEVIATION_RATE * known.amax((0, 1)))
        return self.deviation.mean()
