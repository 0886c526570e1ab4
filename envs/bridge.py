"""Two agents swap banks over a one-lane bridge. Either may go first, but one must wait.

A place counts an agent's steps from its own bank. Nobody can reverse, so once both are on the
bridge they are lost, although no reward says so until they meet.
"""

import numpy as np

from .arguments import require_counts
from .finite import Array, FiniteTask, Outcome, with_noise

STEP_REWARD, CROSSING_REWARD, CRASH_REWARD = -0.1, 1.0, -2.0
NOISE = 0.3


class Bridge(FiniteTask):
    """Action 0 waits and 1 moves on. An agent sees its own place, then the other's."""

    def __init__(self, length: int = 2, max_cycles: int = 20) -> None:
        require_counts(length=length)
        self.far_bank, self.shape = length + 1, (length + 2, length + 2)
        self.places = own = np.indices(self.shape).reshape(2, -1).T
        other = own[:, ::-1]
        seen = np.eye(length + 2)[np.stack([own, other], -1)].reshape(len(own), 2, -1)
        goes_first = np.eye(2, dtype=bool)[:, None]  # [convention, state, agent]
        moves = (own > 0) | (other == self.far_bank) | ((other == 0) & goes_first)
        expert = np.eye(2)[moves.astype(int)]
        scripts = {"expert": expert, "medium": with_noise(expert, NOISE)}
        super().__init__(seen, own.sum(1) == 0, scripts, max_cycles)

    def outcome(self, states: Array, actions: Array) -> Outcome:
        before = self.places[states]
        after = np.minimum(before + actions, self.far_bank)
        across_before, across = ((places == self.far_bank).sum(1) for places in (before, after))
        crash = (across_before == 0) & after.all(1) & (after.sum(1) >= self.far_bank)
        earned = np.where(crash, CRASH_REWARD, CROSSING_REWARD * (across - across_before))
        following = np.ravel_multi_index(tuple(after.T), self.shape)
        return self.surely(following), STEP_REWARD + earned, crash | (across == 2)


parallel_env = Bridge.parallel_env
