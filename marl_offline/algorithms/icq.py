"""Implicit Constraint Q-learning (Yang et al., "Believe What You See", NeurIPS 2021).

The best policy within a KL bound of the behaviour μ is π* = μ ρ, where

    ρ(s, a) = exp(Q(s, a) / α) / Z(s),      Z(s) = E_μ exp(Q(s, ·) / α)

so both losses need only what μ does, weighted by ρ. The team's value mixes per-agent values,
Q_tot = Σ w_i(s) Q_i + b(s), which factors ρ into one weight for each agent:

    δ_t = r_t + γ ρ Q'_tot(t + 1) - Q'_tot(t)
    L_Q = (Q_tot(t) - Q'_tot(t) - Σ_k (γλ)^k δ_{t+k})²
    L_π = -Σ_i ρ_i log π_i(a_i | h_i),      ρ_i = exp(w_i Q_i / α) / Z_i

Departures from the paper, each with a switch:

- `expected_target`: the target averages ρ Q' over the cloned μ, not over one logged action.
- `max_weight`: exp(advantage / α) is capped, so an action that μ hardly takes cannot dominate.
- `critic_layer_norm`, `reward_scale`, `centre_rewards`: a better conditioned critic.

A time-out has no logged next action. A target on logged actions then bootstraps from a state
value, which is fitted to the ρ-weighted Q of logged actions.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import TargetConfig, Widths
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.data.batch import Batch
from marl_offline.maths.distributions import Draws
from marl_offline.maths.masked import masked_mean
from marl_offline.maths.returns import traced_return
from marl_offline.maths.weights import batch_softmax, effective_share, log_partition
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.networks.mixers import MixerName, Mixing, make_mixer
from marl_offline.settings import Count, Fraction, Positive


class ICQConfig(TargetConfig):
    temperature: Positive = 0.4
    """α in the policy's weights, in units of scaled reward. A large value is cloning."""
    target_temperature: Positive = 1.5
    """α in the critic's target. A large value evaluates the behaviour, as SARSA does."""
    normaliser: Literal["behaviour", "batch"] = "behaviour"
    """Estimate Z in each state with a cloned behaviour, or by a softmax over the batch."""
    mixer: Literal["auto"] | MixerName = "auto"
    """How agents' values make the team's. `auto` is `linear`, or `none` for own rewards."""
    trace: Fraction = 0.0
    """λ of the returns. Above 0, a window has 4 steps by default."""
    expected_target: bool = True
    """With `normaliser=behaviour`, average the target over μ, not over one logged action."""
    max_weight: Positive | None = 100.0
    """The cap on exp(advantage / α)."""
    as_released: bool = False
    """Follow the authors' code: its λ-return, w_i outside the exponent, and no b(s)."""
    samples: Count = 4
    """Actions in an expectation, where they cannot all be listed."""
    mixer_hidden: Count = 64
    """The width of the mixer's hypernetworks."""
    mixer_width: Count = 32
    """The width of QMIX's mixing layer."""
    behaviour_hidden: Widths = (64, 64)
    """The hidden widths of the behaviour model."""

    def window_length(self) -> int:
        return self.window or max(super().window_length(), 4 if self.trace else 1)

    @model_validator(mode="after")
    def _mixes_one_reward(self) -> Self:
        if self.reward == "own" and self.mixer not in ("auto", "none"):
            raise ValueError(
                f"mixer={self.mixer} learns the team's reward, so it needs reward=team"
            )
        return self


@dataclass(frozen=True)
class Critique:
    """A critic's view of some steps. `draws` are of μ, or of π under the batch softmax."""

    values: ActionValues
    mixing: Mixing
    draws: Draws


class ICQ(Algorithm):
    name = "icq"
    Config = ICQConfig
    actions = ("discrete", "continuous", "multi_discrete")

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.by_batch = config.normaliser == "batch"
        self.expects = config.expected_target and not self.by_batch
        mixer = config.mixer
        if mixer == "auto":
            mixer = "linear" if config.reward == "team" and layout.agents > 1 else "none"
        self.mixed = mixer != "none"

        self.actor = Actor(layout, config.shape())
        self.critic = Critic(layout, config.critic_shape(), with_value=not self.expects)
        widths = (config.mixer_hidden, config.mixer_width)
        self.mixer = make_mixer(mixer, layout, *widths, bias=not config.as_released)
        self.behaviour = (
            None if self.by_batch else Actor(layout, config.shape(config.behaviour_hidden))
        )
        self.target_critic = self.target_of(self.critic)
        self.target_mixer = self.target_of(self.mixer)

    def phases(self) -> list[Phase]:
        config = self.config
        rates: dict[nn.Module, float] = {self.actor: config.learning_rate}
        rates |= {self.critic: config.critic_rate, self.mixer: config.critic_rate}
        if self.behaviour is not None:
            rates[self.behaviour] = config.learning_rate
        return [Phase([Update(self.losses, rates)])]

    def losses(self, batch: Batch) -> Losses:
        config, now = self.config, batch.now
        policy, values, mixing = self.actor(now), self.critic(now), self.mixer(now)
        reference = policy if self.behaviour is None else self.behaviour(now)
        with torch.no_grad():
            critique = Critique(values, mixing, reference.draws(config.samples))
            target = self.returns(batch)
            weights = self.weights(critique, config.temperature)
            if config.as_released:
                weights = weights * mixing.credit

        team_value = mixing(values.logged[0])
        losses = {
            "critic_loss": masked_mean((team_value - target).square(), batch.has_target),
            "actor_loss": cloning_loss(policy, batch, weights),
            "q": masked_mean(team_value, batch.valid),
            "effective_share": effective_share(weights, batch.valid).mean(),
        }
        if self.behaviour is not None:
            losses["behaviour_loss"] = cloning_loss(reference, batch)
        if values.state_value is not None:
            errors = (values.state_value[0] - values.logged[0].detach()).square()
            rho = self.team_weights(batch, critique).detach()
            losses["value_loss"] = masked_mean(rho * errors, batch.valid)
        return losses

    def exponents(self, critique: Critique, temperature: float) -> tuple[Tensor, Tensor]:
        """`w_i (Q_i - E Q_i) / α` of the logged action and of each draw. Z cancels the offset."""
        values, draws, config = critique.values, critique.draws, self.config
        table = values(draws.actions)[0]
        scale = (1 if config.as_released else critique.mixing.credit) / temperature
        baseline, cap = draws.mean(table), math.log(config.max_weight or math.inf)
        logged, drawn = (((q - baseline) * scale).clamp(max=cap) for q in (values.logged[0], table))
        return logged, drawn

    def weights(self, critique: Critique, temperature: float) -> Tensor:
        """ρ_i of each agent's logged action."""
        logged, drawn = self.exponents(critique, temperature)
        acted = critique.values.steps.acted
        if self.by_batch:
            return batch_softmax(logged, acted)
        log_weights = logged - log_partition(drawn, critique.draws.log_shares)
        return (log_weights * acted).clamp(max=50).exp()

    def team_weights(self, batch: Batch, critique: Critique) -> Tensor:
        """ρ of the logged joint action, at the target's temperature."""
        values, temperature = critique.values, self.config.target_temperature
        if self.by_batch:
            acted = batch.anyone(values.steps.acted) if self.mixed else values.steps.acted
            return batch_softmax(critique.mixing(values.logged[0]) / temperature, acted)
        weights = self.weights(critique, temperature)
        return weights.prod(-1, keepdim=True) if self.mixed else weights

    def returns(self, batch: Batch) -> Tensor:
        """The critic's target, from the target networks."""
        config, ahead = self.config, batch.next
        values, mixing = self.target_critic(ahead), self.target_mixer(ahead)
        draws = (self.behaviour or self.actor)(ahead).draws(config.samples)
        critique, taken = Critique(values, mixing, draws), mixing(values.logged[0])
        if values.state_value is None:
            shares = (
                draws.log_shares + self.exponents(critique, config.target_temperature)[1]
            ).softmax(0)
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
