"""How likely the logged behaviour was to take a policy's actions.

A joint action is a sequence of decisions, one for each column of each agent's action. Each is
predicted from the state and the decisions before it, so agents need not have acted independently.
Continuous columns are binned. Two models each learn from half the episodes and judge the others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.data.batching.batch import Batch
from marl_offline.data.spaces import Array
from marl_offline.estimation.joint import ROWS_AT_ONCE, JointLog
from marl_offline.maths.distributions import choice_first
from marl_offline.maths.masked import exclude
from marl_offline.networks.layers import MLP, join

BINS = 9  # the first and the last are centred on an action's bounds
RARE = 0.05  # a choice is rare below this probability,
RARE_AMONG_MANY = 0.25  # and below this part of an even share
UNTRIED = 0.001
TEMPERATURES = (1, 1.25, 1.6, 2, 3, 5, 10)


@dataclass(frozen=True)
class Support:
    coverage: float  # the least share of a decision's steps at which the choice is not rare
    untried: float  # the greatest share at which the logger would next to never make the choice
    weakest: str  # the agent that makes that decision
    log_ratios: Tensor  # [row]: log π/μ of the logged joint action, and -inf where they differ


class Behaviour(Algorithm):
    sampler: JointLog

    def build(self) -> None:
        log, source = self.sampler, self.sampler.source
        team, scaling = source.team, log.team_scaling
        self.continuous = team.action_kind == "continuous"
        decisions = len(team) * team.action_columns
        slots = scaling.slots.view(decisions, -1)
        self.legal = slots.expand(log.rows, -1, BINS if self.continuous else -1)
        if source.legal is not None and not self.continuous:
            logged = log.vectors(source.actions).bool().view_as(self.legal)
            self.legal = scaling.usable(torch.tensor(source.legal)).view_as(logged) | logged
        acted = torch.from_numpy(source.acted()).repeat_interleave(team.action_columns, 1)
        self.decides = acted & slots.any(1)
        self.logged = self._choices(source.actions).clamp(0, self.legal.shape[-1] - 1)  # for filler
        self.halves = (torch.randperm(source.episodes) % 2)[log.episode]
        self.ids = torch.eye(decisions)
        self.earlier = (1 - self.ids.cumsum(1)).repeat_interleave(slots.shape[1], 1)
        inputs = self.layout.observation_width + self.layout.slots + decisions
        widths = [inputs, *self.config.hidden, self.legal.shape[-1]]
        self.models = MLP([0], 2, widths, self.config.shape())
        self.temperature = 1.0

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, {self.models: self.config.learning_rate})])]

    def losses(self, batch: Batch) -> Losses:
        rows = batch.rows.flatten()
        logits = self._logits(batch, batch.now.actions[:, 0, 0])
        log_probs = _log_probs(logits, self.logged[rows].expand(2, -1, -1)) * self.decides[rows]
        own_half = torch.stack([1 - self.halves[rows], self.halves[rows]])
        return {"behaviour_loss": -(log_probs.mean(-1) * own_half).mean()}

    def calibrate(self) -> None:
        """Soften the models as far as suits the episodes that they have not seen."""
        logits = self._judged(self.sampler.source.actions)
        fits = {t: _log_probs(logits / t, self.logged)[self.decides].sum() for t in TEMPERATURES}
        self.temperature = max(fits, key=lambda t: float(fits[t]))

    def support(self, actions: Array, logged_log_probs: Array | None) -> Support:
        """Coverage is measured over all steps, and over first steps, which every policy meets.

        The log-probabilities of the joint actions, if they were logged, replace the fitted ones.
        """
        log, choices, decides = self.sampler, self._choices(actions), self.decides
        known = choices.clamp(0, self.legal.shape[-1] - 1)
        log_probs = _log_probs(self._judged(actions) / self.temperature, known)
        limit = (RARE_AMONG_MANY / self.legal.sum(-1)).clamp(max=RARE)
        rare = ((log_probs.exp() < limit) | (choices != known)) & decides
        shares = torch.maximum(
            *(rare[rows].sum(0) / decides[rows].sum(0).clamp(min=1) for rows in (..., log.starts))
        )
        team = log.source.team
        fitted = torch.where(decides, log_probs.double(), 0).sum(1)
        joint = fitted if logged_log_probs is None else torch.from_numpy(logged_log_probs)
        same = ((choices == self.logged) | ~decides).all(1)
        untried = ((log_probs.exp() < UNTRIED) | (choices != known)) & decides
        return Support(
            coverage=1 - float(shares.max()),
            untried=float((untried.sum(0) / decides.sum(0).clamp(min=1)).max()),
            weakest=team.names[int(shares.argmax()) // team.action_columns],
            log_ratios=torch.where(same, -joint, -torch.inf),
        )

    def _choices(self, actions: Array) -> Tensor:
        """`[row, decision]`. A policy's may lie outside the data's range."""
        stored = torch.tensor(actions)
        if self.continuous:
            stored = ((self.sampler.team_scaling.action(stored) + 1) * (BINS - 1) / 2).round()
        return stored.flatten(1).long()

    def _logits(self, batch: Batch, vectors: Tensor) -> Tensor:
        """`[model, row, decision, choice]`."""
        inputs = join([batch.now.observations[:, 0], vectors[:, None] * self.earlier, self.ids])
        return exclude(self.models(inputs[None]), self.legal[batch.rows.flatten()])

    def _judged(self, actions: Array) -> Tensor:
        """`[row, decision, choice]` logits, from the model that has not seen the row."""
        log, vectors = self.sampler, self.sampler.vectors(actions)
        parts = []
        for rows in torch.arange(log.rows).split(ROWS_AT_ONCE):
            first, second = self._logits(log.starting_at(rows), vectors[rows])
            parts.append(torch.where(self.halves[rows, None, None] == 1, first, second))
        return torch.cat(parts)


def _log_probs(logits: Tensor, choices: Tensor) -> Tensor:
    table = choice_first(logits).log_softmax(0)
    return table.gather(0, choices[None])[0].clamp(min=-1e4)  # filler choices may be illegal
