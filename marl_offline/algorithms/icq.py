"""Implicit Constraint Q-learning (Yang et al., "Believe What You See", NeurIPS 2021)."""

from typing import Literal

import torch

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import CriticConfig, Widths
from marl_offline.data.batch import Batch
from marl_offline.maths.masked import agent_mean, masked_mean
from marl_offline.maths.returns import one_later, traced_return
from marl_offline.maths.weights import batch_softmax, effective_share, log_partition
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Critic
from marl_offline.networks.mixers import MixerName, make_mixer
from marl_offline.settings import Count, Fraction, Positive


class ICQConfig(CriticConfig):
    steps: Count = 16000
    hidden: Widths = (128, 128)
    batch_size: Count = 64
    window: Count | None = 4
    learning_rate: Positive = 3e-3
    target_rate: float = 0.01
    mixer: MixerName = "linear"
    normaliser: Literal["batch", "behaviour"] = "batch"
    temperature: Positive = 1.0
    target_temperature: Positive = 1000.0
    unit: str = "advantage"
    trace: Fraction = 0.7
    critics: int = 1
    max_weight: float = 20
    correction: float = 1
    samples: int = 4
    baseline: str = "policy"
    dueling: bool = False
    paper_trace: bool = True


class ICQ(Algorithm):
    name = "icq"
    Config = ICQConfig

    def build(self) -> None:
        c, layout = self.config, self.layout
        self.actor = Actor(layout, c.shape())
        self.critic = Critic(layout, c.critic_shape(), c.critics, with_value=True)
        self.mixer = make_mixer(c.mixer, layout, 64, 32, True)
        self.target_critic, self.target_mixer = (
            self.target_of(self.critic),
            self.target_of(self.mixer),
        )
        self.behaviour = (
            Actor(layout, c.shape()) if c.normaliser == "behaviour" else torch.nn.Identity()
        )
        self.register_buffer("unit", torch.ones(layout.agents))

    def phases(self) -> list[Phase]:
        c = self.config
        rates = {
            self.actor: c.learning_rate,
            self.behaviour: c.learning_rate,
            self.critic: c.critic_rate,
            self.mixer: c.critic_rate,
        }
        return [Phase([Update(self.losses, rates)])]

    def losses(self, batch: Batch) -> Losses:
        c, steps = self.config, batch.both
        now = batch.now
        out = {}
        pi = self.actor(now)
        online = self.critic(now)
        if c.normaliser == "behaviour":
            mu = self.behaviour(steps)
            out["mu_loss"] = -masked_mean(mu.log_prob(steps.actions), steps.acted)
        with torch.no_grad():
            slow, mix = self.target_critic(steps), self.target_mixer(steps)
            qs = slow.logged + c.dueling * slow.state_value
            q, v = qs.mean(0), slow.state_value.mean(0)
            if c.normaliser == "behaviour":
                d = mu.draws(c.samples)
                qalls = slow(d.actions) + c.dueling * slow.state_value[:, None]
                qall = qalls.mean(0)
                bases = d.mean(qalls)
                base = bases.mean(0)
            else:
                bases, base = slow.state_value, v
            adv = mix.credit * (q - base)
            if c.unit == "advantage":
                self.unit.lerp_(agent_mean(adv.square(), steps.acted).sqrt(), 0.01)
            elif c.unit == "disagreement":
                e = mix.credit * (qs - bases)
                self.unit.lerp_(agent_mean((e[0] - e[1]).square(), steps.acted).sqrt(), 0.01)

            def weights(t):
                t = t * self.unit
                if c.normaliser == "batch":
                    return batch_softmax((adv / t).clamp(max=3), steps.acted)
                z = log_partition(mix.credit * (qall - base) / t, d.log_shares)
                return (adv / t - z).exp().clamp(max=c.max_weight)

            rho, w = weights(c.target_temperature), weights(c.temperature)
            value = mix(v + c.correction * steps.acted * rho * (q - v)).expand_as(q)
            taken = mix(q).expand_as(q) if c.paper_trace else value
            y = traced_return(
                batch.reward,
                batch.discount,
                value[:, 1:],
                taken[:, 1:],
                c.trace * one_later(batch.reaches_target),
            )
        err = self.mixer(now)(online.logged + c.dueling * online.state_value) - y
        out["critic_loss"] = masked_mean(err.square(), batch.has_target)
        if c.unit == "td":
            self.unit.lerp_(out["critic_loss"].detach().sqrt(), 0.01)
        if c.dueling:
            out["value_loss"] = masked_mean(
                rho[:, :-1] * online.logged.square(), batch.valid
            ) * c.correction * 0 + masked_mean(
                rho[:, :-1] * (online.state_value - q[:, :-1]).square(), batch.valid
            )
        else:
            out["value_loss"] = masked_mean(
                rho[:, :-1] * (online.state_value - q[:, :-1]).square(), batch.valid
            )
        out["actor_loss"] = -masked_mean(w[:, :-1] * pi.log_prob(now.actions), batch.valid)
        out["ess"] = effective_share(w, steps.acted).mean()
        out["unit"] = self.unit.mean()
        out["adv"] = masked_mean(adv.square(), steps.acted).sqrt()
        out["q"] = masked_mean(y, batch.valid)
        return out
