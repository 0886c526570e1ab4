"""Baird's counterexample (1995): six states have the values 2w_i + w_8, and one w_7 + 2w_8."""

import numpy as np

from .counterexample import Counterexample


class Baird(Counterexample):
    def __init__(self, max_cycles: int = 100) -> None:
        own = np.array([2] * 6 + [1])
        super().__init__(np.column_stack([np.diag(own), 3 - own]), max_cycles)


parallel_env = Baird.parallel_env
