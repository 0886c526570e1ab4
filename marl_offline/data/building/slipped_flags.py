"""End flags that are one row off, which show as a jump in the observations beside each flag."""

import numpy as np

from marl_offline.data.spaces import Array

MOST_ENDS = 200  # that are looked at
MOST_COLUMNS = 2000
PLAIN = 4  # a jump is this many times the changes beside it
CHANCE = 0.1  # at most, that noise makes one
USUAL = 0.75  # of the ends


def slipped_flag_notes(observations: Array, present: Array, lengths: Array) -> list[str]:
    """For the row layout of episodes that were logged back to back without final observations."""
    finals = (np.cumsum(lengths + 1) - 1)[:-1][(lengths[:-1] > 2) & (lengths[1:] > 2)]
    if not len(finals):
        return []
    rows = finals[:: -(-len(finals) // MOST_ENDS)] + np.array([-3, -2, -1, 1, 2, 3])[:, None]
    stride = -(-observations[0].size // MOST_COLUMNS)
    near = observations[..., ::stride][rows] * present[rows].all(0)[..., None].astype(float)
    near = near.reshape(*rows.shape, -1)
    changes = np.abs(np.diff(near, axis=0)) / np.maximum(near.std((0, 1)), 1e-30)
    changes = np.concatenate([changes, changes.mean(-1, keepdims=True)], -1)
    jumps = (changes[1:-1] > PLAIN * np.maximum(changes[:-2], changes[2:])).sum(1).max(1)
    before, at_flag, after = jumps.tolist()
    most, ends = max(before, after), rows.shape[1]
    if most < max(USUAL * ends, 2 * at_flag) or CHANCE**most * changes.shape[-1] > 1e-3:
        return []
    slip, side = ("late", "before") if before > after else ("early", "after")
    return [
        f"The end flags seem to be one row {slip}: at {most / ends:.0%} of the ends, the "
        f"observations jump as at a reset one row {side} the end, and not at it. Flag each "
        "episode's last step, and log the observation from before each action."
    ]
