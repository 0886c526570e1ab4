"""The logs as the world model reads them: situations, actions, and the columns that followed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.batching.scaling import LINEAR
from marl_offline.data.dataset import Dataset, chunks
from marl_offline.data.robust import RARE
from marl_offline.data.spaces import Array

FAR = LINEAR + 3  # a squashed value of about 25 deviations
# The columns that follow an agent's observations, before its figures.
REWARD, TERMINAL, ENDED, PRESENT, FIGURES = range(5)
OUTCOMES = ("reward", "terminal", "episode ends", "present")


@dataclass(frozen=True)
class Situation:
    """What a team's next step depends on, besides its actions. Values are raw."""

    observations: Tensor  # [..., agent, width]
    present: Tensor  # [..., agent] 0 or 1
    memory: Tensor  # [..., agent, step × feature]: the features of earlier steps, latest first

    def where(self, rows: Tensor, other: Situation) -> Situation:
        """This one in the `[row]` mask, and the other elsewhere."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Situation(*(either(rows, *pair) for pair in pairs))


class Transitions:
    """Reads a sampler's rows. `memory` is the number of earlier steps in a situation."""

    def __init__(self, sampler: Sampler, memory: int) -> None:
        data, self.scaling = sampler.data, sampler.scaling
        self.data, self.tensors, self.memory = data, sampler.tensors, memory
        self.width, self.device = data.team.observation_width, sampler.device
        self.figures = {
            name: torch.tensor(values, device=self.device) for name, values in data.figures.items()
        }

    def take(self, name: str, rows: Tensor) -> Tensor:
        return _take(self.tensors[name], rows)

    @cached_property
    def usable_rows(self) -> Tensor:
        """The steps that neither start nor end at a glitched observation, or a lost one."""
        data, observations = self.data, self.tensors["observations"]
        sizes = [
            self.scaling.observe(observations[rows]).abs().amax(-1).cpu()
            for rows in chunks(data.rows, data.observations[0].size)
        ]
        usual = ((torch.cat(sizes).numpy() < FAR) | ~data.present).all(1) & ~_lost(data)
        steps = data.is_step & data.present.any(1)
        kept = steps & usual & np.roll(usual, -1)
        most_are_far = 2 * kept.sum() < steps.sum()  # as without standardising
        return torch.from_numpy(np.flatnonzero(steps if most_are_far else kept)).to(self.device)

    def situation(self, rows: Tensor) -> Situation:
        observations, present = self._seen(rows)
        earlier = [present[..., None][..., :0]]
        for lag in range(1, self.memory + 1):
            then = (rows - lag).clamp(min=0)
            features = self.features(*self._seen(then), self.take("actions", then))
            earlier.append(features * (self.take("elapsed", rows) >= lag)[..., None])
        return Situation(
            observations, present, torch.cat(earlier, -1) if self.memory else earlier[0]
        )

    def _seen(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        raw, present = self.take("observations", rows), self.take("present", rows).float()
        return raw * present[..., None], present

    def features(self, observations: Tensor, present: Tensor, actions: Tensor) -> Tensor:
        """An agent's scaled observation and action, and whether it is there."""
        parts = [self.scaling.observe(observations), self.scaling.as_vector(actions)]
        return F.pad(torch.cat(parts, -1), (0, 1), value=1) * present[..., None]

    def before(self, situation: Situation) -> Tensor:
        """What the changes of the columns count from."""
        return F.pad(situation.observations, (0, FIGURES + len(self.figures)))

    def after(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The columns that followed these steps, and where they are known."""
        observations, present = self._seen(rows + 1)
        terminals = self.take("terminals", rows).float()
        ended = terminals.amin(-1, keepdim=True).expand_as(terminals)
        figures = [_take(values, rows) for values in self.figures.values()]
        outcomes = torch.stack(
            [self.take("rewards", rows), terminals, ended, present, *figures], -1
        )
        always = torch.ones_like(outcomes)
        goes_on = (present.amax(-1, keepdim=True) * (1 - ended))[..., None]
        known = [
            present[..., None].expand_as(observations),
            always[..., :PRESENT],
            goes_on,
            always[..., FIGURES:],
        ]
        return torch.cat([observations, outcomes.to(observations.dtype)], -1), torch.cat(
            known, -1
        ) > 0


def _lost(data: Dataset) -> Array:
    """`[row]`: where an agent is missing between two of its steps, if that is rare.

    A model that learned from those rows would take them for departures.
    """
    present, firsts = data.present, np.repeat(data.first_rows, data.lengths + 1)
    so_far = present.cumsum(0, dtype=np.int32)
    earlier = so_far > (so_far - present)[firsts]
    later = so_far < so_far[np.repeat(data.final_rows, data.lengths + 1)]
    gaps = ~present & earlier & later
    return gaps.any(1) & (gaps.sum() < RARE * present.sum())


def either(rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return torch.where(rows.view(-1, *[1] * (first.ndim - 1)), first, second)


def _take(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
