"""How the episodes of a user's log end, from its flags and from where they are known to stop."""

import numpy as np

from marl_offline.data.building.endings import ONGOING, ends_from_flags
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Array


def log_ends(
    terminated: Array | None, truncated: Array | None, present: Array, last: Array | None
) -> tuple[Array, list[str]]:
    """`[step]` ends and notes. Flags are `[step, agent]`, and `last` marks episodes' last steps."""
    fell = np.zeros_like(present) if terminated is None else terminated
    flagged = fell if truncated is None else fell | truncated
    anyone = present.any(1)
    ends = ends_from_flags((fell | ~present).all(1) & anyone, (flagged | ~present).all(1) & anyone)
    if last is None:
        return ends, []
    notes = []
    if early := int(((ends != ONGOING) & ~last & present.all(1)).sum()):
        notes.append(
            f"{early:,} steps have an end flag although their episode goes on. They do not split "
            "it, but 'terminated' stops bootstrapping there."
        )
    ends[~last] = ONGOING
    unflagged = last & (ends == ONGOING)
    ends[unflagged] = Ending.TIMEOUT if truncated is None else Ending.CUT
    if truncated is None and unflagged.any():
        notes.append(
            f"{unflagged.sum():,} episodes end without a flag, and are taken as time-outs."
        )
    return ends, notes
