"""Implicit Constraint Q-learning (Yang et al., "Believe What You See", NeurIPS 2021).

The best policy within a KL bound of the behaviour μ is π* = μ ρ, where

    ρ(s, a) = exp(Q(s, a) / α) / Z(s),      Z(s) = E_μ exp(Q(s, ·) / α)

so both losses need only what μ does, weighted by ρ. The team's value mixes per-agent values,
Q_tot = Σ w_i(s) Q_i + b(s), which factors ρ into ρ_i = exp(w_i Q_i / α) / Z_i. The paper's losses
are on logged actions:

    δ_t = r_t + γ ρ Q'_tot(t + 1) - Q'_tot(t)
    L_Q = (Q_tot(t) - Q'_tot(t) - Σ_k (γλ)^k δ_{t+k})²
    L_π = -Σ_i ρ_i log π_i(a_i | h_i)

By default λ is 0, and a clone of μ averages over the actions that might have been logged:

    L_Q = (Q_tot(t) - r_t - γ (Σ_i w'_i Σ_a μ_i(a) ρ_i(a) Q'_i(a) + b'))²
    L_π = -Σ_i Σ_a μ_i(a) ρ_i(a) log π_i(a | h_i)

Each departure from the paper has a switch in `ICQConfig`.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import Decay, Fixed, MixingConfig, OptimiserName, Widths
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.coordination import Coordination, Teammates, adjustments
from marl_offline.data.batching.batch import Batch
from marl_offline.data.batching.scaling import RewardScale
from marl_offline.data.robust import usual_length
from marl_offline.maths.distributions import Distribution, Draws
from marl_offline.maths.masked import agent_mean, exclude
from marl_offline.maths.returns import traced_return
from marl_offline.maths.weights import batch_softmax, capped_exp, effective_share, log_partition
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.networks.mixers import Mixing, make_mixer
from marl_offline.settings import Count, Fraction, Positive

DEVIATION_RATE = 0.02  # how fast the temperatures' unit follows the batches
LEAST_DEVIATION = 0.6  # of scaled reward; a critic errs more on rare actions than its fit shows
LEAST_SUPPORT = 1e-3  # of the likeliest action's probability
FINITE = 1e20  # what bounds ρ without `max_weight`
LOGGED, DRAWN = 0, slice(1, None)  # the rows of an `Appraisal.table`


class ICQConfig(MixingConfig):
    steps: Count = 6000
    hidden: Widths = (128, 128, 128)
    layer_norm: bool | Literal["discrete"] = "discrete"
    length_layer: bool = True
    optimiser: OptimiserName = "muon"
    weight_decay: Decay = 0.25
    reward_scale: RewardScale = "horizon"

    temperature: Positive = 0.3
    """α in the policy's weights. A large value is cloning."""
    target_temperature: Positive = 2.0
    """α in the critic's target. A large value evaluates the behaviour, as SARSA does."""
    relative_temperature: Fixed[bool] = True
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
    """A step counts exp(-this × its time / an episode's usual length) in the policy's loss. It is
    multiplied by the share of episodes that last that long, since survival can be the aim."""
    max_weight: Positive | None = 100.0
    """The cap on exp(advantage / α), and on ρ."""
    as_released: bool = False
    """Follow the authors' code: its λ-return, w_i outside the exponent, and no b(s)."""
    samples: Count = 4
    """Actions in an expectation, where they cannot all be listed."""
    coordination_hidden: Widths = (32, 32)
    """The hidden widths of the networks that read teammates' actions."""

    def window_length(self) -> int:
        return self.window or max(super().window_length(), 4 if self.trace else 1)


@dataclass(frozen=True)
class Appraisal:
    """A critic's view of some steps. `draws` are of μ, or of π under the batch softmax."""

    values: ActionValues  # Q_i
    mixing: Mixing  # Q_tot from Q_i; its `credit` is w_i
    draws: Draws
    teammates: Teammates | None = None

    def table(self, values: ActionValues) -> Tensor:
        """`values` in rows: the LOGGED action, and then the DRAWN ones."""
        return torch.cat([values(self.values.steps.actions), values(self.draws.actions)[0]])

    def advantages(self, values: ActionValues) -> Tensor:
        table = self.table(values)
        return table - self.draws.mean(table[DRAWN])


class ICQ(Algorithm):
    name = "icq"
    Config = ICQConfig
    actions = ("discrete", "continuous", "multi_discrete")

    deviation: Tensor  # the temperatures' unit, which stays 1 unless they are relative

    def build(self) -> None:
        config, layout = self.config, self.layout
        self.by_batch = config.normaliser == "batch"
        self.expects_target = config.expected_target and not self.by_batch
        self.expects_policy = config.expected_policy and not self.by_batch and layout.discrete
        mixer = config.mixer_for(layout.agents, "linear")
        self.mixed = mixer != "none"

        self.actor = Actor(layout, config.shape(), heads=1 if self.by_batch else 2)  # π, then μ
        self.critic = Critic(layout, config.critic_shape(), with_value=not self.expects_target)
        widths = (config.mixer_hidden, config.mixer_width)
        self.mixer = make_mixer(mixer, layout, *widths, bias=not config.as_released)
        self.target_critic = self.target_of(self.critic)
        self.target_mixer = self.target_of(self.mixer)
        self.coordination = None
        if config.coordinate and self.mixed and layout.agents > 1 and not self.by_batch:
            shape = replace(
                config.shape(config.coordination_hidden), layer_norm=False, length_layer=False
            )
            self.coordination = Coordination(layout, shape)
        self.usual_length = usual_length(self.sampler.lengths)
        self.full_length_share = float((self.sampler.lengths >= self.usual_length).mean())
        self.register_buffer("deviation", torch.ones(layout.agents))

    def phases(self) -> list[Phase]:
        config = self.config
        rates: dict[nn.Module, float] = {self.actor: config.learning_rate}
        rates |= {self.critic: config.critic_rate, self.mixer: config.critic_rate}
        if self.coordination is not None:
            rates[self.coordination] = config.critic_rate
        return [Phase([Update(self.losses, rates)])]

    def losses(self, batch: Batch) -> Losses:
        config, now, coordination = self.config, batch.now, self.coordination
        heads = self.actor.distributions(now)
        policy, behaviour = heads[0], heads[-1]  # one and the same under the batch softmax
        values, mixing = self.critic(now), self.mixer(now)
        with torch.no_grad():
            teammates = coordination(now, policy.mode, behaviour) if coordination else None
            appraisal = Appraisal(values, mixing, behaviour.draws(config.samples), teammates)
            target = self.critic_target(batch)

        team_value = mixing(values.logged[0])
        losses = self.policy_losses(batch, policy, behaviour, appraisal)
        losses["critic_loss"] = batch.mean((team_value - target).square())
        losses["q"] = batch.mean(team_value)
        if coordination:
            losses |= coordination.losses(batch, target - team_value, behaviour)
        if not self.expects_target:
            losses["value_loss"] = self.time_out_loss(batch, appraisal)
        if config.relative_temperature:
            losses["deviation"] = self.follow_deviation(batch, appraisal, target)
        return losses

    # The implicit constraint

    def exponents(self, appraisal: Appraisal, temperature: float) -> Tensor:
        """A table of `w_i (Q_i - E Q_i) / α`. Z cancels the offset."""
        config, alpha = self.config, temperature * self.deviation
        cap = math.log(config.max_weight or math.inf)
        exponents = appraisal.advantages(appraisal.values) / alpha
        if not config.as_released:  # the authors' code has w_i in the policy's loss instead
            exponents = exponents * appraisal.mixing.credit
        if (teammates := appraisal.teammates) is None:
            return exponents.clamp(max=cap)
        surplus, kept = adjustments(
            appraisal.advantages(teammates.surplus) / alpha,
            appraisal.table(teammates.company),
            appraisal.draws.log_shares,
            teammates.log_chance,
        )
        return exclude((exponents + surplus).clamp(max=cap), kept)

    def rho(self, appraisal: Appraisal, temperature: float) -> Tensor:
        """ρ_i of each agent's logged action."""
        exponents, acted = self.exponents(appraisal, temperature), appraisal.values.steps.acted
        if self.by_batch:
            return batch_softmax(exponents[LOGGED], acted)
        log_z = log_partition(exponents[DRAWN], appraisal.draws.log_shares)
        return capped_exp((exponents[LOGGED] - log_z) * acted, self.config.max_weight or FINITE)

    def team_rho(self, batch: Batch, appraisal: Appraisal, counted: Tensor) -> Tensor:
        """ρ of the logged joint action at the target's temperature, among the `counted` steps."""
        values, temperature = appraisal.values, self.config.target_temperature
        if self.by_batch:
            scores = appraisal.mixing(values.logged[0]) / (temperature * self.deviation)
            return batch_softmax(scores, batch.anyone(counted) if self.mixed else counted)
        rho = self.rho(appraisal, temperature)
        return rho.prod(-1, keepdim=True) if self.mixed else rho

    def improved(self, appraisal: Appraisal, temperature: float) -> Tensor:
        """π* = μ ρ_i of each draw. A clone never quite reaches 0 for what was not logged."""
        exponents, log_shares = self.exponents(appraisal, temperature), appraisal.draws.log_shares
        supported = log_shares > log_shares.amax(0) + math.log(LEAST_SUPPORT)
        return exclude(log_shares + exponents[DRAWN], supported).softmax(0)

    # Policy evaluation

    def critic_target(self, batch: Batch) -> Tensor:
        """`r + γ ρ Q'_tot(t + 1)` or its λ-return, from the target networks."""
        config, ahead = self.config, batch.next
        values, mixing = self.target_critic(ahead), self.target_mixer(ahead)
        draws = self.actor.distributions(ahead)[-1].draws(config.samples)
        appraisal, taken = Appraisal(values, mixing, draws), mixing(values.logged[0])
        if self.expects_target:
            improved = self.improved(appraisal, config.target_temperature)
            value = mixing((improved * values(draws.actions)[0]).sum(0))
        else:
            assert values.state_value is not None
            acted = batch.anyone(ahead.acted) if self.mixed else ahead.acted
            weighted = self.team_rho(batch, appraisal, ahead.acted * ahead.continues) * taken
            value = torch.where(acted > 0, weighted, mixing(values.state_value[0]))
        if not config.trace:
            return batch.target(value)
        value, taken = batch.ahead(value), batch.stand_in(taken, ahead.acted)
        followed = value if config.as_released else taken  # the authors' code has ρ in δ's Q'(t)
        return traced_return(
            batch.reward, batch.discount, value, followed, config.trace * batch.goes_on
        )

    def time_out_loss(self, batch: Batch, appraisal: Appraisal) -> Tensor:
        """A time-out has no logged next action, so a state value, `E ρ Q_i`, stands in for it."""
        values = appraisal.values
        assert values.state_value is not None
        errors = (values.state_value[0] - values.logged[0].detach()).square()
        rho = self.team_rho(batch, replace(appraisal, teammates=None), batch.valid).detach()
        return batch.mean(rho * errors)

    # Policy improvement

    def policy_losses(
        self, batch: Batch, policy: Distribution, behaviour: Distribution, appraisal: Appraisal
    ) -> Losses:
        """π regresses on μ's actions, weighted by ρ_i, and μ on the logged ones."""
        config = self.config
        with torch.no_grad():
            focus = config.early_focus * self.full_length_share
            earliness = (-focus * (batch.elapsed / self.usual_length).clamp(max=1)).exp()
            earliness = earliness / agent_mean(earliness, batch.valid).clamp(min=1e-10)
            weights = earliness * appraisal.mixing.credit if config.as_released else earliness
            rho = self.rho(appraisal, config.temperature)
        if self.expects_policy:
            with torch.no_grad():
                improved = self.improved(appraisal, config.temperature)
            log_probs = (improved * policy.log_prob(appraisal.draws.actions)).sum(0)
            losses = {"actor_loss": -batch.mean(weights * log_probs)}
        else:
            losses = {"actor_loss": cloning_loss(policy, batch, rho * weights)}
        if not self.by_batch:
            losses["behaviour_loss"] = cloning_loss(behaviour, batch, earliness)
        return losses | {"effective_share": effective_share(rho, batch.valid).mean()}

    # The temperatures' unit

    @torch.no_grad()
    def follow_deviation(self, batch: Batch, appraisal: Appraisal, target: Tensor) -> Tensor:
        """Track the size of `target - V(s)`: the actions' effect, and the critic's error.

        A noisy critic then moves the policy less, and a team's KL bound does not grow with it.
        """
        draws, known = appraisal.draws, batch.valid
        state_value = appraisal.mixing(draws.mean(appraisal.values(draws.actions)[0]))
        size = agent_mean((target - state_value).square(), known).sqrt().clamp(min=LEAST_DEVIATION)
        self.deviation.lerp_(size, DEVIATION_RATE * known.amax((0, 1)))
        return self.deviation.mean()
