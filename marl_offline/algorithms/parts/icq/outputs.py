"""What ICQ's equations read: the critic's outputs at the logged actions and at drawn ones."""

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

    def table(self, values: ActionValues) -> Tensor:
        """`values` in rows: the LOGGED action, and then the DRAWN ones."""
        return torch.cat([values(self.values.steps.actions), values(self.draws.actions)[0]])

    def advantages(self, values: ActionValues) -> Tensor:
        """The table, less its mean over the draws."""
        table = self.table(values)
        return table - self.draws.mean(table[DRAWN])
