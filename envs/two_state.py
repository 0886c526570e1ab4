"""Two states whose linear values are w and 2w (Tsitsiklis and Van Roy, 1996)."""

import numpy as np

from .counterexample import Counterexample


class TwoState(Counterexample):
    def __init__(self, max_cycles: int = 100) -> None:
        super().__init__(np.array([[1], [2]]), max_cycles)


parallel_env = TwoState.parallel_env
