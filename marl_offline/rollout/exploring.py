"""A policy as it plays while it learns: it samples its actions, and takes some at random."""

import torch
from torch import Tensor

from marl_offline.data.batching.batch import Steps
from marl_offline.maths.distributions import Categorical, Factored
from marl_offline.networks.actors import Actor
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import TeamSpec
from marl_offline.policy import Policy

GREEDY_RANDOM_ACTIONS = 0.05


def exploring(policy: Policy, random_actions: float | None) -> Policy:
    """A copy of `policy` that explores.

    By default, only a policy that has no distribution to sample takes random actions.
    """
    if random_actions is None:
        random_actions = 0.0 if isinstance(policy.actor, Actor) else GREEDY_RANDOM_ACTIONS
    explorer = policy.with_acting("greedy")
    explorer.actor = Exploring(policy.layout, explorer.actor, random_actions)
    return explorer


class Exploring(Deployable):
    """Each agent acts uniformly with the chance `random_actions`."""

    boost = 0.0  # moves a chance above 0 this far towards 1

    def __init__(self, layout: TeamSpec, actor: Deployable, random_actions: float) -> None:
        super().__init__(actor=actor, random_actions=random_actions)
        self.layout, self.actor, self.random_actions = layout, actor, random_actions
        self.noise_parts = [actor.noise_width, layout.slots, 1]
        self.noise_width = sum(self.noise_parts)

    def act(self, steps: Steps, noise: Tensor) -> Tensor:
        own, by_slot, coin = noise.split(self.noise_parts, -1)
        actor = self.actor
        chosen = (
            actor.sample(steps, by_slot, 1) if isinstance(actor, Actor) else actor.act(steps, own)
        )
        if not self.random_actions:
            return chosen
        chance = self.random_actions + (1 - self.random_actions) * self.boost
        at_random = torch.special.ndtr(coin) < chance
        if self.layout.kind == "continuous":
            uniform = (2 * torch.special.ndtr(by_slot) - 1) * steps.legal
        else:
            uniform = self._best(steps, by_slot)
        return torch.where(
            at_random[..., 0] if self.layout.discrete else at_random, uniform, chosen
        )

    def _best(self, steps: Steps, scores: Tensor) -> Tensor:
        if self.layout.discrete:
            return Categorical(scores, steps.legal).mode
        return Factored(scores, steps.legal, self.layout.team.action_columns).mode
