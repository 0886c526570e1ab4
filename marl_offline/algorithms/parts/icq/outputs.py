"""What ICQ's equations read: the critics' outputs at the logged actions and at drawn ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marl_offline.maths.distributions import Draws
from marl_offline.networks.critics import ActionValues
from marl_offline.networks.mixers import Mixing

LOGGED, DRAWN = 0, slice(1, None)  # the rows of a table, which is `[1 + draw, B, T, agent]`


@dataclass(frozen=True)
class Teammates:
    """What the others' current choices mean for each agent's action. See `Coordination`."""

    interaction_q: ActionValues
    log_ratio: ActionValues
    log_chance: Tensor  # log Π μ_j of those choices, over the teammates j


@dataclass(frozen=True)
class CriticOutputs:
    values: ActionValues  # Q_i
    mixing: Mixing  # Q_tot from Q_i; its `credit` is w_i
    draws: Draws  # of μ, or of π under the batch softmax
    teammates: Teammates | None = None

    def tables(self, values: ActionValues) -> Tensor:
        """A table for each critic, in rows: the LOGGED action, and then the DRAWN ones."""
        return torch.cat(
            [values(self.values.steps.actions)[:, None], values(self.draws.actions)], 1
        )

    def advantages(self, values: ActionValues) -> Tensor:
        """The tables, less their means over the draws."""
        tables = self.tables(values)
        return tables - self.draws.mean(tables[:, DRAWN])[:, None]
