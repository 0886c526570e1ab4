"""Weighted per-decision importance sampling (Precup et al., 2000).

    WPDIS = Σ_t Σ_i w_it r_it

`w_it` is episode i's product of π/μ up to step t, divided by its sum over the episodes. An
episode that has ended keeps its weight.
"""

import math

import numpy as np
import torch
from torch import Tensor

from marl_offline.data.spaces import Array
from marl_offline.estimation.joint import JointLog

RESAMPLES = 1000
MIN_EFFECTIVE_EPISODES = 30
MAX_MEAN_WEIGHT = 2  # the mean is 1 if μ is right and covers the policy


def effective_size(log_weights: Tensor) -> float:
    """`(Σ w)² / Σ w²`."""
    if not log_weights.isfinite().any():
        return 0.0
    return math.exp(2 * log_weights.logsumexp(0) - (2 * log_weights).logsumexp(0))


class Weighting:
    """The weights of the finished episodes, for one policy."""

    def __init__(self, log: JointLog, log_ratios: Tensor) -> None:
        self.log, self.log_ratios = log, log_ratios
        totals = log_ratios.new_zeros(log.data.episodes).index_add(0, log.episode, log_ratios)
        totals = totals[log.finished]
        self.effective_episodes = effective_size(totals)
        self.mean_weight = float(totals.exp().mean())

    @property
    def obstacle(self) -> str | None:
        """Why the weights cannot give an estimate."""
        if self.effective_episodes < MIN_EFFECTIVE_EPISODES:
            return f"under {MIN_EFFECTIVE_EPISODES} effective episodes follow the policy throughout"
        if not 1 / MAX_MEAN_WEIGHT <= self.mean_weight <= MAX_MEAN_WEIGHT:
            return f"its weights average {self.mean_weight:.2g}, far from 1"
        return None

    def totals(self, values: Tensor, seed: int) -> Array:
        """`[draw, 2]`: `Σ w values`, and the same for the behaviour itself.

        The first draw is the estimate, and the others are a Bayesian bootstrap.
        """
        log_weights = self._by_episode(self.log_ratios).cumsum(1)
        weights, values = (log_weights - log_weights.amax(0)).exp(), self._by_episode(values)
        weighted, returns, count = weights * values, values.sum(1), len(weights)

        def under(counts: Tensor) -> list[float]:
            own = (counts @ weighted / (counts @ weights)).sum()
            return [float(own), float(counts @ returns / counts.sum())]

        rng = np.random.default_rng(seed)
        draws = (torch.from_numpy(rng.exponential(size=count)) for _ in range(RESAMPLES))
        return np.array([under(weights.new_ones(count)), *map(under, draws)])

    def _by_episode(self, values: Tensor) -> Tensor:
        """`[episode, step]`, with zeros after an episode's end."""
        log, steps = self.log, torch.from_numpy(self.log.data.is_step)
        table = torch.zeros(log.data.episodes, log.horizon, dtype=torch.float64)
        table[log.episode[steps], log.time[steps]] = values[steps].double()
        return table[log.finished]
