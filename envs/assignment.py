"""Shares out landmarks among agents."""

from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray


def cheapest_assignment(costs: NDArray[Any]) -> NDArray[Any]:
    """From `[copy, agent, landmark]` costs to the `[copy, agent]` landmarks of least total."""
    count = costs.shape[1]
    if count <= 4:  # trying every order in all copies at once beats a solver call for each
        orders = np.array(list(permutations(range(count))))
        return orders[costs[:, np.arange(count), orders].sum(-1).argmin(1)]
    from scipy.optimize import linear_sum_assignment

    return np.array([linear_sum_assignment(own)[1] for own in costs], int).reshape(-1, count)
