"""Makes an algorithm's policy, and decides from the logs alone how it acts.

The likeliest action drops the behaviour's noise, which is best until it leads nowhere. There are
two signs of that. The greedy policy rests far more than its own probabilities do, or observations
repeat exactly, so that it could go round in a loop. Neither counts where resting pays.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_offline.algorithms import Algorithm
from marl_offline.data.robust import LEAST_SAMPLE_ROWS, SAMPLE_VALUES, bulks, spaced_rows
from marl_offline.networks.acting import LoopWatch, Mode, require_deployable
from marl_offline.networks.guard import Guard
from marl_offline.policy import Policy

MOST_STEPS, LEAST_STEPS = 4096, 500  # of agents, in the sample that decides
GUARD_ROWS = 16_384
STILLNESS = 0.5  # a resting action changes some column by under this share of what the others do
LEAST_ACTIVITY = 2 / 3  # of the sampling policy's
LEAST_REPEATS = 0.01  # of the steps
FEW_LEVELS = 0.05  # distinct values for each step, as on a grid
COMMON = 1.2  # times an even share
FROZEN, LEAST_MOVES = 0.1, 10  # the same, for one agent or for first steps, and the evidence


def deploy(
    algorithm: Algorithm, sentinels: tuple[float, ...] | None, origin: dict[str, Any]
) -> Policy:
    """A copy of the policy on the CPU. With `sentinels`, it fills in missing values."""
    data, actor, acting = algorithm.sampler.data, algorithm.deployed(), algorithm.config.acting
    require_deployable(actor, acting)
    if acting == "auto":
        has_choices = actor.can_sample and data.team.action_kind != "continuous"
        acting = LoggedSteps(algorithm).acting() if has_choices else "greedy"
    scaling, guard = algorithm.sampler.scaling, _guard(algorithm)
    policy = Policy(algorithm.layout, scaling, actor, origin, acting, sentinels, guard)
    if policy.loops:
        policy.loops.weights.copy_(LoggedSteps(algorithm).watch.weights)
    if policy.filling:
        groups = data.team.weight_sets("independent")
        medians = bulks(data.observations, data.present, groups).median
        policy.filling.medians.copy_(torch.from_numpy(medians))
    return policy


def _guard(algorithm: Algorithm) -> Guard:
    """A policy for any team has one set of limits, and entities may come in any number."""
    sampler, layout = algorithm.sampler, algorithm.layout
    most = min(
        GUARD_ROWS, max(LEAST_SAMPLE_ROWS, SAMPLE_VALUES // sampler.data.observations[0].size)
    )
    rows = torch.from_numpy(spaced_rows(sampler.data.rows, most))
    seen = sampler.scaling.observation(sampler.tensors["observations"][rows]).cpu()
    present = sampler.tensors["present"][rows].cpu()
    if layout.any_size:
        seen, present = seen.flatten(0, 1)[:, None], present.flatten()[:, None]
    return Guard.of(seen, present, joint=not (layout.any_size and layout.entities))


class LoggedSteps:
    """A sample of the logs. Tensors are `[step, agent, ...]`."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm, sampler = algorithm, algorithm.sampler
        data, windows = sampler.data, sampler.windows
        span = (windows.burn_in + windows.length + 1) * data.team.observation_width
        most = max(1, min(MOST_STEPS, SAMPLE_VALUES // span) // len(data.team))
        self.rows = np.flatnonzero(data.is_step)[spaced_rows(data.steps, most)]
        starts = data.first_rows[spaced_rows(data.episodes, -(-most // 8))]
        self.rows, self.starts = np.append(starts, self.rows), len(starts)
        self.acted = torch.from_numpy(data.present[self.rows])
        self.followed = self.acted & torch.from_numpy(data.present[self.rows + 1])
        self.seen = self._observed(self.rows)
        self.changes = self._observed(self.rows + 1) - self.seen
        self.watch, signs = (
            LoopWatch(data.team.observation_width),
            self.changes[self.followed].sign(),
        )
        self.watch.weights *= signs.sum(0).abs() < max(len(signs), 1)  # a clock never repeats

    def acting(self) -> Mode:
        logged, greedy, sampled = self._choices()
        usual = (logged == greedy).all(-1) & self.acted
        if (rest := self._resting_slot(logged)) is not None:
            moves = torch.stack([~greedy[..., rest], ~sampled[..., rest]]) & self.acted
            if self._stalls(moves) and not self._pays(usual & logged[..., rest], torch.median):
                return "sample"
        looped, repeats = self._repeats()
        return "break_loops" if repeats and not self._pays(usual & looped, torch.mean) else "greedy"

    def _observed(self, rows: np.ndarray) -> Tensor:
        sampler = self.algorithm.sampler
        raw = sampler.tensors["observations"][torch.from_numpy(rows)]
        return sampler.scaling.observe(raw).cpu()

    @torch.no_grad()
    def _choices(self) -> list[Tensor]:
        """Flags for each slot: of the logged actions, the greedy ones, and sampled ones."""
        sampler, actor = self.algorithm.sampler, copy.deepcopy(self.algorithm.deployed()).eval()
        steps = sampler.starting_at(torch.from_numpy(self.rows).to(sampler.device)).now
        noise = torch.randn(steps.legal.shape, generator=torch.Generator().manual_seed(0))
        chosen = [actor.sample(steps, noise.to(sampler.device), heat) for heat in (0, 1)]
        stored = map(sampler.scaling.decode, (steps.actions, *chosen))
        return [sampler.scaling.as_vector(own)[:, 0].bool().cpu() for own in stored]

    def _resting_slot(self, logged: Tensor) -> int | None:
        """The choice that changes observations least, if it is common and leaves some still."""
        taken, sizes = logged[self.followed].float(), self.changes[self.followed].abs()
        if len(taken) < LEAST_STEPS:
            return None
        own, others = (part.T @ sizes / part.sum(0)[:, None] for part in (taken, 1 - taken))
        rest = int((own / (own + others)).nanmean(1).nan_to_num(1).argmin())
        by_agent = (logged & self.acted[..., None]).sum(0).float()
        counts = torch.cat([by_agent[by_agent.sum(1) >= LEAST_STEPS], by_agent.sum(0)[None]])
        common = (counts[:, rest] > COMMON * counts.mean(1)).any()
        return rest if common and (own[rest] < STILLNESS * others[rest]).any() else None

    def _stalls(self, moves: Tensor) -> bool:
        """Whether greedy play, the first of two, moves far less in all, at starts or alone."""
        greedy, sampled = moves.sum((1, 2))
        parts = torch.cat([moves.sum(1), moves[:, : self.starts].sum((1, 2))[:, None]], 1)
        frozen = (parts[0] < FROZEN * parts[1]) & (parts[1] >= LEAST_MOVES)
        return bool(greedy < LEAST_ACTIVITY * sampled or frozen.any())

    def _repeats(self) -> tuple[Tensor, bool]:
        """The steps that close a loop, and whether observations change and can repeat exactly."""
        data, memory = (
            self.algorithm.sampler.data,
            torch.zeros(*self.acted.shape, LoopWatch.memory_width),
        )
        starts = data.first_rows[np.searchsorted(data.final_rows, self.rows)]
        for lag in reversed(range(-1, LoopWatch.memory_width - 1)):
            memory[..., 0] = 0  # only a loop that ends at the last step counts
            _, memory = self.watch(self._observed(np.maximum(self.rows - lag, starts)), memory)
            memory[self.rows - lag < starts] = 0
        looped = memory[..., 0] > 0
        seen = (self.seen * self.watch.weights)[self.acted].sort(0).values
        levels = int((seen.diff(dim=0) > 0).sum(0).max()) + 1  # of the most varied column
        can_repeat = (
            levels < FEW_LEVELS * len(seen) or looped[self.acted].float().mean() > LEAST_REPEATS
        )
        return looped, bool(can_repeat and (self.changes * self.watch.weights)[self.followed].any())

    def _pays(self, resting: Tensor, typical: Callable[[Tensor], Tensor]) -> bool:
        """Whether such steps earn more than the logger did, as when a goal is held."""
        sampler = self.algorithm.sampler
        rewards = torch.from_numpy(sampler.data.rewards[self.rows]).double()
        if sampler.windows.team_reward:
            rewards = rewards.mean(1, keepdim=True).expand_as(rewards)
        return bool(typical(rewards[resting]) > rewards[self.acted].mean() + 1e-9)
