"""A learned model of the task, in which a policy plays whole episodes.

    s+ = s + W [s, a] + f(s, a)        r, logit P(end) = mean_i g(o_i+, o_i+ - o_i, a, i)

Critics only ever see logged states, so they miss what a policy does in the states that it leads
itself to, such as stalling short of a goal. A model follows it there. It has no noise, so it is
used only if it predicts episodes that it has not seen. Its members are a Bayesian bootstrap.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import AlgorithmConfig
from marl_offline.data.batching.batch import Batch
from marl_offline.data.building.rows import fit_width
from marl_offline.estimation.joint import CLOCK, JointLog
from marl_offline.networks.dynamics.transitions import FAR
from marl_offline.networks.layers import MLP, join
from marl_offline.networks.specs import NetworkSpec
from marl_offline.policy import Policy

CHECKED_SHARE = 0.1  # of the episodes
MAX_ROWS = 10_000  # for the least squares, and for the check
# The shares that may stay unexplained: of rewards, of all columns' changes, and of any one's.
# A column that is drawn anew at each step leaves a half.
MAX_REWARD_ERROR, MAX_MEAN_ERROR, MAX_COLUMN_ERROR = 0.2, 0.1, 0.4
STARTS = 1000  # for each member
RIDGE = 1e-6
SMOOTH = 0.1  # larger reward errors count linearly, so that jumps do not drown out the rest
_learned: dict[object, DynamicsModel | str] = {}  # small, and the same for all cells of a sweep


def _unfit(log: JointLog) -> str | None:
    source = log.source
    if log.projected:
        return "the observations are too wide"
    if not (source.is_step[:-1] & source.present[1:].any(1)).any():
        return "no step has a next observation"
    if (source.present.any(1) != source.present.all(1)).any():
        return "agents come and go"
    if (
        source.legal is not None
        and (source.legal != source.team.action_slots())[source.acted()].any()
    ):
        return "actions are masked"
    return None


class ModelConfig(AlgorithmConfig):
    ensemble: int


class DynamicsModel(nn.Module):
    """States are a `JointLog`'s features. Results have the member axis first."""

    def __init__(self, log: JointLog, members: int, shape: NetworkSpec) -> None:
        super().__init__()
        states, actions = log.tensors["observations"][:, 0, :-CLOCK], log.tensors["actions"][:, 0]
        usual = _is_usual(states).numpy()
        known = (log.data.is_step & usual)[:-1] & (log.data.present[:, 0] & usual)[1:]
        rows = _at_most(MAX_ROWS, torch.from_numpy(np.flatnonzero(known)))
        inputs = F.pad(torch.cat([states[rows], actions[rows]], 1), (0, 1), value=1).double()
        changes = states[rows + 1] - states[rows]
        self.pace = changes.square().mean(0).sqrt().clamp(min=1e-6)
        gram = inputs.T @ inputs + RIDGE * len(rows) * torch.eye(inputs.shape[1])
        self.linear = torch.linalg.solve(gram, inputs.T @ (changes / self.pace).double()).float()
        self.states = states[usual].aminmax(dim=0)
        rewards = log.tensors["rewards"][log.data.is_step]
        self.rewards, self.reward_mean = rewards.aminmax(), rewards.mean()
        self.reward_scale = rewards.std().clamp(min=1e-6)
        self.ends_early = bool((log.finished & (log.data.lengths < log.horizon)).any())
        width, slots = states.shape[1], actions.shape[1]
        self.dynamics = MLP([0], members, [width + slots, *shape.hidden, width], shape)
        self.own, self.ids = log.observation_columns, torch.eye(len(log.source.team))
        local = 2 * self.own.shape[1] + slots + len(self.ids)
        self.outcomes = MLP([0], members, [local, *shape.hidden, 2], NetworkSpec(shape.hidden))

    def change(self, states: Tensor, actions: Tensor) -> Tensor:
        """In units of each column's `pace`."""
        inputs = join([states, actions])
        return inputs @ self.linear[:-1] + self.linear[-1] + self.dynamics(inputs)

    def outcome(self, states: Tensor, actions: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
        """The reward, and the log-odds that the episode ends."""
        moved = change * self.pace
        seen = (
            part.index_select(-1, self.own.flatten()).unflatten(-1, self.own.shape)
            for part in (states + moved, moved)
        )
        inputs = join([*seen, actions[..., None, :], self.ids])
        reward, odds = self.outcomes(inputs).mean(-2).unbind(-1)
        return self.reward_mean + self.reward_scale * reward, odds

    def returns(self, policy: Policy, places: list[int], log: JointLog, seed: int) -> Tensor:
        """`[member]`: the mean return from logged starts, which each member draws anew."""
        rng, members = np.random.default_rng(seed), self.dynamics.stack[0]
        starts = rng.choice(log.data.first_rows, (members, min(STARTS, log.data.episodes)))
        states = log.tensors["observations"][starts, 0, :-CLOCK]
        legal = np.tile(policy.team.action_slots(), (starts.size, 1, 1))
        present, memory = legal.max(-1), None
        totals, going = torch.zeros(starts.shape), torch.ones(starts.shape)
        for _ in range(log.horizon):
            seen = log.observations(states.flatten(0, 1))[:, places]
            seen = fit_width(seen, policy.team.observation_width)
            chosen, memory = policy.act_on_arrays(seen, legal, present, memory, rng)
            chosen = fit_width(chosen[:, np.argsort(places)], log.source.team.action_columns)
            actions = log.team_scaling.as_vector(torch.tensor(chosen)).reshape(*starts.shape, -1)
            change = self.change(states, actions)
            reward, odds = self.outcome(states, actions, change)
            totals += going * reward.clamp(*self.rewards)
            going *= 1 - self.ends_early * odds.sigmoid()
            states = (states + change * self.pace).clamp(*self.states)
        return totals.mean(1)


class ModelFitting(Algorithm):
    Config = ModelConfig
    config: ModelConfig
    sampler: JointLog

    def build(self) -> None:
        log, members = self.sampler, self.config.ensemble
        self.model = DynamicsModel(log, members, self.config.shape())
        self.checked = torch.randperm(log.data.episodes) < CHECKED_SHARE * log.data.episodes
        self.weights = torch.empty(members, log.data.episodes).exponential_() * ~self.checked

    def phases(self) -> list[Phase]:
        return [Phase([Update(self.losses, {self.model: self.config.learning_rate})])]

    def losses(self, batch: Batch) -> Losses:
        """Each member learns from its own part of the batch."""
        log, rows = self.sampler, batch.rows.view(self.config.ensemble, -1)
        states, actions, logged, known = _transitions(batch, len(rows))
        change, logged = self.model.change(states, actions), logged / self.model.pace
        reached = torch.lerp(change.detach(), logged, known[..., None])
        reward, odds = self.model.outcome(states, actions, reached)
        missed = (reward - batch.reward.view_as(rows)) / self.model.reward_scale
        ended = 1 - batch.discount.view_as(rows)
        surprise = F.binary_cross_entropy_with_logits(odds, ended, reduction="none")
        errors = (
            (change - logged).square().mean(-1) * known
            + F.smooth_l1_loss(missed, torch.zeros_like(missed), reduction="none", beta=SMOOTH)
            + surprise * (log.time[rows] < log.horizon - 1)
        )
        weights = self.weights.gather(1, log.episode[rows]) * batch.valid.view_as(rows)
        return {"model_loss": (weights * errors).mean()}

    def obstacle(self) -> str | None:
        """What the model cannot predict, in the episodes that were kept from it or the others."""
        return self._misses(self.checked) or self._misses(~self.checked)

    def _misses(self, episodes: Tensor) -> str | None:
        log, model = self.sampler, self.model
        steps = episodes[log.episode] & torch.from_numpy(log.data.is_step)
        batch = log.starting_at(_at_most(MAX_ROWS, steps.nonzero()[:, 0]))
        states, actions, logged, known = _transitions(batch, 1)
        change = model.change(states, actions)
        reward, _ = model.outcome(states, actions, change)
        columns = (change - logged / model.pace)[:, known[0].bool()].square().mean((0, 1))
        if not (columns.mean() < MAX_MEAN_ERROR and columns.max() < MAX_COLUMN_ERROR):
            return "it cannot predict the next observations well enough"
        error = ((reward - batch.reward.flatten()) / model.reward_scale).square().mean()
        return None if error < MAX_REWARD_ERROR else "it cannot predict the rewards well enough"


def learned_model(log: JointLog, config: ModelConfig, seed: int) -> DynamicsModel | str:
    """A model that passed its check, or the reason why there is none."""
    if reason := _unfit(log):
        return reason
    key = (log.source.identity, repr(config), seed)
    if key not in _learned:
        fitting = cast(ModelFitting, log.fit(ModelFitting, config, seed))
        _learned[key] = fitting.obstacle() or fitting.model
    return _learned[key]


def _transitions(batch: Batch, parts: int) -> list[Tensor]:
    """States, actions, changes, and where a change is known, as `[part, row, ...]`."""
    now, after = (steps.observations[..., :-CLOCK] for steps in (batch.now, batch.next))
    known = batch.next.present * _is_usual(now) * _is_usual(after)
    columns = (now, batch.now.actions, after - now, known)
    return [column[:, 0, 0].unflatten(0, (parts, -1)) for column in columns]


def _is_usual(states: Tensor) -> Tensor:
    """The jump to or from a glitched observation is no part of the dynamics."""
    return states.abs().amax(-1) < FAR


def _at_most(count: int, rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows))[:count]]
