"""Batches from a world model. Many rollouts go on side by side, each by one step for each draw.

A rollout begins at a logged step. After an episode's end, it begins at a logged first step. A
step that is not trusted counts as if it led to the worst that the logs show, and ends the rollout.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from marl_offline.algorithms.parts.limits import Limits
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.data.batching.sampling import Sampler, Windows
from marl_offline.data.robust import usual_length
from marl_offline.maths.distributions import Distribution, Gaussian
from marl_offline.maths.masked import masked_mean
from marl_offline.networks.dynamics.model import WorldModel
from marl_offline.networks.dynamics.transitions import Situation, either

STEPS = 16  # in a window
MEAN_LENGTH = 64  # of a rollout that nothing else ends


class Rollouts(nn.Module):
    """The latest slots of every rollout, as `[slot × rollout, ...]` rows. Checkpoints keep them."""

    clock: Tensor
    memory: Tensor  # the model's, for the newest slot
    noise_rows: Tensor
    goes_on: Tensor  # whether the newest slot is a step, and not an episode's final row
    starts_episode: Tensor  # whether the next start is a logged first step

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)


class Imagination(Sampler):
    """Each imagined step is in one batch, as one of the latest `STEPS` of its rollout."""

    def __init__(self, logs: Sampler, model: WorldModel, count: int, limits: Limits | None) -> None:
        """A batch has `count` windows."""
        windows: Windows = replace(logs.windows, count=count, length=STEPS)
        super().__init__(logs.data, logs.scaling, windows, logs.tensors)
        self.limits = limits
        self.model, self.stride = model, count * STEPS
        self.rows, self.has_successors = self.stride * (windows.burn_in + STEPS + 1), False
        self.longest = usual_length(logs.data.lengths)
        firsts = torch.tensor(logs.data.first_rows, device=self.device)
        self.firsts = firsts[torch.isin(firsts, model.logs.usable_rows)]
        self.firsts = self.firsts if len(self.firsts) else model.fitted
        self.lanes = torch.arange(self.stride, device=self.device)

        rows = torch.zeros(self.rows, dtype=torch.long, device=self.device)
        situation, blank = model.logs.situation(rows[: self.stride]), self.table()
        kept = ("observations", "actions", "rewards", "terminals", "present", "legal")
        self.tensors = (
            {k: v[rows] for k, v in logs.tensors.items() if k in kept}
            | {
                "is_step": rows[:, None].bool(),
                "elapsed": rows[:, None].clone(),
                "chosen": self.scaling.encode(logs.tensors["actions"][rows]),  # before any clipping
                "log_probs": blank,
                "distrust": blank[:, :1].clone(),
            }
        )
        if limits:
            self.tensors["costs"] = limits.logged[rows, None]
        self.tensors["observations"] = self.tensors["observations"].to(situation.observations.dtype)
        newest = {
            "clock": rows[0].clone(),
            "memory": situation.memory.clone(),
            "noise_rows": rows[: self.stride].clone(),
            "goes_on": rows[: self.stride].bool(),
            "starts_episode": rows[: self.stride].bool(),
        }
        self.rollouts = Rollouts(self.tensors | newest)

    def _rows(self, lanes: Tensor, offsets: Tensor | int) -> Tensor:
        """Offsets count from the newest slot."""
        return ((self.rollouts.clock + offsets) * self.stride + lanes) % self.rows

    def _write(self, rows: Tensor, **values: Tensor) -> None:
        for name, value in values.items():
            self.tensors[name].index_copy_(0, rows, value.to(self.tensors[name].dtype))

    @torch.no_grad()
    def advance(self, actor: Callable[[Steps], Distribution]) -> None:
        """Take a step in every rollout, or begin a new one after a final row."""
        model, own, rows = self.model, self.rollouts, self._rows(self.lanes, 0)
        burn_in = self.windows.burn_in
        recent = self._rows(self.lanes[:, None, None], self.offsets[: burn_in + 1])
        policy = actor(self._slots(recent).during(burn_in, burn_in + 1))
        chosen = policy.raw_sample(1) if isinstance(policy, Gaussian) else policy.sample(1)[0]
        log_probs, chosen = policy.log_prob(chosen[0])[:, 0], chosen[0, :, 0]
        actions = self.scaling.decode(chosen.clamp(-1, 1) if chosen.ndim > 2 else chosen)
        seen, present, elapsed = (
            self.tensors[name].index_select(0, rows)
            for name in ("observations", "present", "elapsed")
        )
        outcome = model.step(Situation(seen, present.float(), own.memory), actions, own.noise_rows)
        goes_on = own.goes_on.clone()
        self._write(
            rows,
            actions=actions,
            chosen=chosen,
            log_probs=log_probs,
            rewards=outcome.rewards,
            terminals=outcome.terminals,
            distrust=outcome.distrust[:, None],
            is_step=goes_on[:, None],
        )
        if self.limits:
            costs = [outcome.figures[..., place].mean(1) for place in self.limits.places]
            self._write(rows, costs=torch.stack(costs, 1)[:, None])

        start = torch.where(own.starts_episode, self._any(self.firsts), self._any(model.fitted))
        reached = outcome.situation.where(goes_on, model.logs.situation(start))
        following = {
            "observations": reached.observations,
            "present": reached.present,
            "elapsed": either(goes_on, elapsed + 1, model.logs.take("elapsed", start)),
            "is_step": torch.zeros_like(goes_on[:, None]),
        }
        if "legal" in self.tensors:
            following["legal"] = model.legal(following["observations"])
        own.clock.add_(1)
        self._write(self._rows(self.lanes, 0), **following)

        over = outcome.terminals.all(-1) | (elapsed[:, 0] + 1 >= self.longest)
        stops = torch.rand_like(outcome.distrust) < outcome.distrust + 1 / MEAN_LENGTH
        noise_rows = torch.randint(len(model.noise), goes_on.shape, device=self.device)
        own.memory.copy_(reached.memory)
        own.noise_rows.copy_(either(goes_on, (own.noise_rows + 1) % len(model.noise), noise_rows))
        own.starts_episode.copy_(over & goes_on)
        own.goes_on.copy_(~(goes_on & (over | stops)))

    def _any(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, torch.randint(len(rows), self.lanes.shape, device=self.device))

    def draw(self) -> Batch:
        count = self.windows.count
        lanes = self.rollouts.clock % STEPS * count + self.lanes[:count, None, None]
        return self._batch(self._rows(lanes, self.offsets - STEPS))

    def mean_distrust(self) -> Tensor:
        """Over the latest steps of all rollouts."""
        return masked_mean(self.tensors["distrust"][None], self.tensors["is_step"][None].float())

    def costs(self, batch: Batch) -> Tensor:
        assert self.limits
        return self.limits.scaled(self.of(batch, "costs")[:, :, 0])

    def of(self, batch: Batch, name: str) -> Tensor:
        """What was kept of a batch's steps: `chosen`, `log_probs`, `distrust` or `costs`."""
        table = self.tensors[name]
        by_agent = table.expand(-1, len(self.agents), *table.shape[2:]).flatten(0, 1)
        return by_agent.index_select(0, batch.rows.flatten()).unflatten(0, batch.rows.shape)
