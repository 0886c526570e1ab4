"""How far an imagined step is from the logs, against how far held-out steps are.

There are two signs: the ensemble disagrees, or an agent's observation is far from its logged
ones. Members can agree on a wrong guess where the logs never showed an effect, so both are needed.
"""

import torch
from torch import Tensor, nn

from marl_offline.maths.whitening import distances, whitening

USUAL = 0.99  # of the held-out steps are trusted fully, by each sign
BULK, TAIL = 0.9, 3  # unless that is this many times more than the bulk: they are then new too
LEAST_LIMITS = (0.15, 1.0)  # where the logs are so regular that held-out steps show nothing


class Trust(nn.Module):
    centre: Tensor
    whitening: Tensor
    limits: Tensor

    def __init__(self, observations: Tensor, present: Tensor) -> None:
        """From scaled `[row, agent, width]` observations."""
        super().__init__()
        centre, matrix = whitening(observations, present)
        self.register_buffer("centre", centre)
        self.register_buffer("whitening", matrix)
        self.register_buffer("limits", observations.new_ones(2))

    def _signs(self, disagreement: Tensor, reached: Tensor, present: Tensor) -> Tensor:
        """`[2, row]`, for the agent that is worst off. The second is a Mahalanobis distance."""
        distance = distances(reached, self.centre, self.whitening) * present
        return torch.stack([disagreement.amax(-1).sqrt(), distance.amax(-1)])

    def calibrate(self, disagreement: Tensor, reached: Tensor, present: Tensor) -> None:
        signs = self._signs(disagreement, reached, present)
        usual = signs.quantile(USUAL, dim=1).minimum(TAIL * signs.quantile(BULK, dim=1))
        self.limits.copy_(usual.maximum(usual.new_tensor(LEAST_LIMITS)))

    def distrust(self, disagreement: Tensor, reached: Tensor, present: Tensor) -> Tensor:
        """`[row]`: 0 within both limits, rising to 1 at twice either."""
        signs = self._signs(disagreement, reached, present) / self.limits[:, None]
        return (signs.amax(0) - 1).clamp(0, 1)
