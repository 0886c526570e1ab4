"""The XOR game: in its one step, two agents must choose differently."""

import numpy as np

from .finite import Array, FiniteTask, Outcome

A, B = 0, 1
PAYOFF = np.array([[0, 1], [1, -2]])
PLAYS = {"ab": [(A, B)], "ab_ba": [(A, B), (B, A)], "aa_ab_ba": [(A, A), (A, B), (B, A)]}


class Xor(FiniteTask):
    def __init__(self) -> None:
        scripts = {name: np.eye(2)[np.array(plays)][:, None] for name, plays in PLAYS.items()}
        super().__init__(np.ones((1, 2, 1)), np.ones(1), scripts, max_cycles=1)

    def outcome(self, states: Array, actions: Array) -> Outcome:
        return self.surely(states), PAYOFF[*actions.T], np.ones(len(states), bool)


parallel_env = Xor.parallel_env
