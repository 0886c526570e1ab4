"""Best-action imitation learning (Chen et al., 2020), in its phased form.

1. Compute each step's discounted return G.
2. Fit an upper envelope: L_V = κ (V(s) - G)², with κ = K where V(s) < G and 1 elsewhere.
3. Keep the steps whose G comes closest to the envelope.
4. Clone them.

The envelope is validated on held-out episodes, and the best one is used; the authors' code
means to, but keeps the last. Selection is by difference, since a ratio fails on negative values.
"""

from typing import Literal

import torch
from torch import Tensor

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import CriticConfig, Early
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.whole_data import by_episode
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.data.dataset import Ending
from marl_offline.errors import InputError
from marl_offline.maths.masked import agent_mean, exclude, moments
from marl_offline.maths.returns import accumulate
from marl_offline.maths.weights import top_share
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import Value
from marl_offline.settings import Count, NonNegative, Positive, Share

HELD_OUT = 0.2
PATIENCE = 4


class BAILConfig(CriticConfig):
    top: Share = 0.5
    """The share of steps to clone. The paper has 0.25."""
    selection: Literal["difference", "ratio"] = "difference"
    """Rank steps by `G - V`, or by `G / V`, which needs positive rewards."""
    penalty: Positive = 1000.0
    """K, the extra cost of an envelope below a return."""
    decay: NonNegative = 0.02
    """L2 decay of the envelope's weights."""
    borrow_tail: bool = True
    """After a time-out, borrow the missing rewards from the episode's own beginning."""
    pretraining: Early = 0.2
    """The share of the run that fits the envelope."""
    rounds: Count = 20
    """Validations of the envelope."""


def with_borrowed_tail(returns: Tensor, distances: Tensor, discount: float) -> Tensor:
    """`G_t + γ^(T-t) G_k - γ^T G_{k+t}`, where k ≤ T - t is the step nearest to the last.

    Both tensors are `[episode, step, agent]`. Ties go to the first step.
    """
    length = returns.shape[1]
    t = torch.arange(length, device=returns.device)[:, None]
    nearest_yet = distances.cummin(1).values
    improves = nearest_yet < nearest_yet.roll(1, 1)
    k = (t * improves).cummax(1).values[:, (length - t[:, 0]).clamp(max=length - 1)]
    padded = torch.cat([returns, torch.zeros_like(returns[:, :1])], 1)
    from_k, from_k_plus_t = padded.gather(1, k), padded.gather(1, k + t)
    tail = discount ** (length - t) * from_k - discount**length * from_k_plus_t
    return returns + tail * (t > 0)


class BAIL(Algorithm):
    """Clones the steps whose return is nearest an upper envelope of returns."""

    name = "bail"
    Config = BAILConfig

    config: BAILConfig
    returns: Tensor
    fitted: Tensor  # rows that train the envelope, as against those that validate it
    best_envelope: Tensor
    best_loss: Tensor
    stale_rounds: Tensor
    level: Tensor
    spread: Tensor
    kept: Tensor

    def build(self) -> None:
        self.actor = Actor(self.layout, self.config.shape())
        self.envelope = Value(self.layout, self.config.critic_shape())
        for table in ("returns", "fitted", "best_envelope", "kept"):
            self.register_buffer(table, self.sampler.table())
        self.register_buffer("best_loss", torch.full((self.layout.agents,), 1e30))
        for statistic in ("stale_rounds", "level", "spread"):
            self.register_buffer(statistic, torch.zeros(self.layout.agents))
        if self.config.selection == "ratio" and (self.sampler.data.rewards < 0).any():
            raise InputError(
                "selection=ratio needs rewards of 0 or more. Use selection=difference."
            )

    def team_value(self, steps: Steps) -> None:
        """An upper envelope is not the value of any policy."""

    def phases(self) -> list[Phase]:
        config = self.config
        envelope = [Update(self.envelope_losses, {self.envelope: config.critic_rate})]
        cloning = [Update(self.actor_losses, {self.actor: config.learning_rate})]
        share = config.pretraining / config.rounds
        return [
            Phase(envelope, share, self.compute_returns),
            *[Phase(envelope, share, self.validate)] * (config.rounds - 1),
            Phase(cloning, 1 - config.pretraining, self.select),
        ]

    def compute_returns(self) -> None:
        sampler, tensors = self.sampler, self.sampler.tensors
        lengths = tensors["lengths"]
        reward, discount = sampler.scan(self._reward_and_discount)[:, None] * tensors["is_step"]
        self.returns.copy_(accumulate(reward, discount, int(lengths.max()))[0])
        if self.config.borrow_tail:
            self._borrow_tails()
        held_out = torch.rand(len(lengths), device=sampler.device) < HELD_OUT
        episode_of_row = torch.repeat_interleave(lengths + 1)
        valid = sampler.scan(lambda batch: batch.valid)
        highest = exclude(self.returns, valid > 0).argmax(0)
        mean, deviation = moments(self.returns, valid)
        self.level.copy_(mean + deviation)
        self.spread.copy_(deviation)
        self.fitted.copy_(
            ~held_out[episode_of_row, None] | (episode_of_row[:, None] == episode_of_row[highest])
        )

    def _reward_and_discount(self, batch: Batch) -> Tensor:
        reward = batch.reward
        if self.config.selection == "ratio":  # undo any centring
            scaling = self.sampler.scaling.reward
            reward = reward + scaling.shift / scaling.scale
        return torch.stack([reward * batch.anyone(batch.valid), batch.discount])

    def _borrow_tails(self) -> None:
        sampler, tensors = self.sampler, self.sampler.tensors
        sizes = tensors["lengths"] + 1
        last_step = torch.repeat_interleave(sizes.cumsum(0) - 2, sizes)

        def seen(rows: Tensor) -> Tensor:
            present = tensors["present"][rows, :, None]
            return sampler.scaling.observe(tensors["observations"][rows]) * present

        def distance_to_last(batch: Batch) -> Tensor:
            rows = batch.rows[..., 0] // self.layout.agents
            gaps = (seen(rows) - seen(last_step[rows])).square().sum(-1)
            return torch.where(batch.valid > 0, gaps, torch.inf)

        distances = sampler.scan(distance_to_last)
        for episodes, rows in by_episode(sampler):
            rows = rows[tensors["endings"][episodes] == Ending.TIMEOUT]
            self.returns[rows] = with_borrowed_tail(
                self.returns[rows], distances[rows], sampler.windows.discount
            )

    def bound(self, batch: Batch) -> Tensor:
        """V. It starts at the returns' own level, since a climb under K is slow to undo."""
        return self.level + self.spread * self.envelope(batch.now)[0]

    def _envelope_error(self, values: Tensor, returns: Tensor) -> Tensor:
        return torch.where(values < returns, self.config.penalty, 1.0) * (values - returns).square()

    def envelope_losses(self, batch: Batch) -> Losses:
        errors = self._envelope_error(self.bound(batch), batch.lookup(self.returns))
        sets = len(set(self.layout.weight_sets))
        sizes = [w.square().sum() / sets for w in self.envelope.parameters()]
        return {
            "envelope_loss": batch.mean(errors, batch.valid * batch.lookup(self.fitted)),
            "decay_loss": 0.5 * self.config.decay * torch.stack(sizes).sum(),
        }

    def validate(self) -> None:
        """Keep each agent's best envelope, until `PATIENCE` rounds in a row bring no better."""
        values, valid = self.sampler.scan(lambda b: torch.stack([self.bound(b), b.valid]))
        errors, held_out = self._envelope_error(values, self.returns), valid * (1 - self.fitted)
        loss = agent_mean(errors[None], held_out[None])
        better = (loss <= self.best_loss) & (self.stale_rounds < PATIENCE)
        self.best_envelope.copy_(torch.where(better, values, self.best_envelope))
        self.best_loss.copy_(torch.where(better, loss, self.best_loss))
        self.stale_rounds.add_(1).mul_(~better)

    def select(self) -> None:
        self.validate()
        scores = self.returns - self.best_envelope
        if self.config.selection == "ratio":
            scores = self.returns / self.best_envelope.clamp(min=1e-6)
        valid = self.sampler.scan(lambda batch: batch.valid) > 0
        self.kept.copy_(top_share(scores, valid, self.config.top))

    def actor_losses(self, batch: Batch) -> Losses:
        weights = batch.lookup(self.kept) / self.config.top
        return {"actor_loss": cloning_loss(self.actor(batch.now), batch, weights)}
