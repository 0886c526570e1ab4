"""Policies that choose among actions with a critic. The critic must read local observations."""

import torch
from einops import rearrange
from torch import Tensor

from marl_offline.data.batching.batch import Steps
from marl_offline.maths.distributions import (
    Categorical,
    as_gumbel,
    best,
    choice_first,
    choice_last,
    choices,
)
from marl_offline.maths.masked import exclude
from marl_offline.maths.weights import best_of_n_shares, min_max_mix
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import TeamSpec


def plausible(behaviour: Categorical, threshold: Tensor | float) -> Tensor:
    """`[choice, ...]`: legal actions at least `threshold` times as likely as the likeliest."""
    gap = behaviour.logits - behaviour.logits.amax(0)
    return gap >= (torch.zeros_like(gap[0]) + threshold).log().clamp(min=-1e20)


def greedy(values: ActionValues, behaviour: Actor | None = None, threshold: float = 0) -> Tensor:
    """The legal discrete action of greatest mean value that `behaviour` finds plausible."""
    steps = values.steps
    allowed = choice_first(steps.legal)
    if behaviour is not None:
        allowed = plausible(behaviour(steps), threshold)
    return best(exclude(values(choices(steps.legal)).mean(0), allowed))


def best_action(actions: Tensor, scores: Tensor) -> Tensor:
    """Of `[draw, ..., dimension]` continuous actions, those with the greatest score."""
    return torch.gather(actions, 0, best(scores)[None, ..., None].expand_as(actions[:1]))[0]


class Greedy(Deployable):
    """The discrete action of greatest value, among those that `behaviour` finds plausible."""

    def __init__(
        self, layout: TeamSpec, critic: Critic, behaviour: Actor | None = None, threshold: float = 0
    ) -> None:
        super().__init__(critic=critic, behaviour=behaviour, threshold=threshold)
        self.critic, self.behaviour, self.threshold = critic, behaviour, threshold

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        return greedy(self.critic(steps), self.behaviour, self.threshold)

    def sample(self, steps: Steps, noise: Tensor, temperature: Tensor | float) -> Tensor:
        """In proportion to `μ exp(Q / temperature)`.

        The threshold falls to 0 as the temperature rises to 1. Where the behaviour mostly rests,
        it would otherwise allow nothing else.
        """
        allowed, noise = choice_first(steps.legal), as_gumbel(noise)
        if self.behaviour is not None:
            behaviour = self.behaviour(steps)
            cold = 1 - (temperature * torch.ones_like(noise))[..., 0]
            allowed = plausible(behaviour, self.threshold * cold)
            noise = noise + choice_last(behaviour.log_probs)
        values = self.critic(steps)(choices(steps.legal)).mean(0)
        return best(exclude(values + choice_first(temperature * noise), allowed))


class LikeliestBest(Deployable):
    """The discrete action that is likeliest to be the best of `count` draws from `behaviour`."""

    def __init__(
        self, layout: TeamSpec, critic: Critic, behaviour: Actor, count: int, pessimism: float
    ) -> None:
        super().__init__(critic=critic, behaviour=behaviour, count=count, pessimism=pessimism)
        self.critic, self.behaviour = critic, behaviour
        self.count, self.pessimism = count, pessimism

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        return best(self._shares(steps))

    def sample(self, steps: Steps, noise: Tensor, temperature: Tensor | float) -> Tensor:
        logits = choice_last(self._shares(steps).clamp(min=1e-30).log())
        return Categorical(logits, steps.legal).tempered(noise, temperature)

    def _shares(self, steps: Steps) -> Tensor:
        values = min_max_mix(self.critic(steps)(choices(steps.legal)), self.pessimism)
        return best_of_n_shares(values, self.behaviour(steps).probs, self.count)


class BestProposal(Deployable):
    """The continuous action of greatest value among `count` samples of `proposer`."""

    def __init__(
        self, layout: TeamSpec, critic: Critic, proposer: Deployable, count: int, pessimism: float
    ) -> None:
        super().__init__(critic=critic, proposer=proposer, count=count, pessimism=pessimism)
        self.critic, self.proposer = critic, proposer
        self.count, self.pessimism = count, pessimism
        self.noise_width = count * proposer.proposal_noise

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        by_draw = rearrange(noise, "... (draw width) -> draw ... width", draw=self.count)
        proposals = self.proposer.propose(steps, by_draw)
        return best_action(proposals, min_max_mix(self.critic(steps)(proposals), self.pessimism))
