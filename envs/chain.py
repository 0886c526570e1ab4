"""A team hauls a load along a chain, and earns 1 for each step that it holds it at the top.

The load rises if the net pull is at least half of the team, and otherwise falls to the bottom.
The best value is thus the same for any team, while joint actions multiply with its size.
"""

import numpy as np

from .arguments import require_counts
from .finite import Array, FiniteTask, Outcome

PULLS = np.array([0, 1, -1])  # rest, pull up, pull down
HABITS = {"expert": [0.0, 1.0, 0.0], "medium": [0.5, 0.5, 0]}


class Chain(FiniteTask):
    """Every agent sees the load's place."""

    def __init__(self, N: int = 3, length: int = 3, max_cycles: int = 25) -> None:
        require_counts(N=N, length=length)
        places, self.top = np.eye(length), length - 1
        scripts = {name: np.tile(habit, (1, length, N, 1)) for name, habit in HABITS.items()}
        super().__init__(places[:, None].repeat(N, 1), places[0], scripts, max_cycles)

    def outcome(self, states: Array, actions: Array) -> Outcome:
        holds = PULLS[actions].mean(1) >= 0.5
        following = np.where(holds, np.minimum(states + 1, self.top), 0)
        return self.surely(following), holds & (states == self.top), np.zeros_like(holds)


parallel_env = Chain.parallel_env
