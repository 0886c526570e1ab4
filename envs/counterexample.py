"""Tasks on which off-policy TD diverges, although its linear values could be exact.

All rewards are 0, and observations are the features. Action 1 leads to the last state, and action
0 to any other at random. The script `target` always takes action 1, and `exploring` visits all
states equally.
"""

import numpy as np

from .finite import Array, FiniteTask, Outcome


class Counterexample(FiniteTask):
    def __init__(self, features: Array, max_cycles: int) -> None:
        states = len(features)
        habits = {"target": [0.0, 1.0], "exploring": [1 - 1 / states, 1 / states]}
        scripts = {name: np.tile(habit, (1, states, 1, 1)) for name, habit in habits.items()}
        last = np.eye(states)[-1]
        self.leads_to = np.stack([(1 - last) / (states - 1), last])
        super().__init__(features[:, None], np.ones(states), scripts, max_cycles)

    def outcome(self, states: Array, actions: Array) -> Outcome:
        return self.leads_to[actions[:, 0]], np.zeros(len(states)), np.zeros(len(states), bool)
