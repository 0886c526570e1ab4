"""Telling time-outs from terminal states where a file's flags cannot."""

import numpy as np

from marl_offline.data.dataset import Dataset, Ending
from marl_offline.errors import InputError

PILE_UP = 0.01  # this share of terminal episodes at the greatest length looks like a limit


def apply_time_limit(data: Dataset, time_limit: int) -> Dataset:
    """Count every episode that lasts `time_limit` steps as a time-out."""
    if (longest := data.lengths.max()) > time_limit:
        raise InputError(f"time_limit is {time_limit}, but an episode lasts {longest} steps.")
    reached = (data.lengths == time_limit) & (data.endings != Ending.TIMEOUT)
    terminals = np.array(data.terminals)
    terminals[data.final_rows[reached] - 1] = False
    endings = np.where(reached, Ending.TIMEOUT, data.endings).astype(np.uint8)
    return data.changed(terminals=terminals, endings=endings)


def note_pile_up(data: Dataset) -> Dataset:
    """Say what was assumed when many terminal episodes share the greatest length."""
    longest = data.lengths.max()
    piled = int(((data.lengths == longest) & (data.endings == Ending.TERMINAL)).sum())
    if longest == 1 or piled < max(3, PILE_UP * data.episodes) or Ending.TIMEOUT in data.endings:
        return data
    note = (
        f"{piled:,} episodes last exactly {longest} steps and are taken as terminal, as the file "
        f"flags them. If they are time-outs, pass time_limit={longest}."
    )
    return data.changed(notes=(*data.notes, note))
