"""Where episodes end, and telling time-outs from terminal states where a file's flags cannot."""

import numpy as np

from marl_offline.data.episode_arrays import Ending, EpisodeArrays
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError

ONGOING = -1  # among per-step `ends`, where the others are `Ending` values
PILE_UP = 0.01  # this share of episodes at the greatest length looks like a limit


def as_flags(values: Array, name: str) -> Array:
    """Booleans from zeros and ones of any type."""
    flags = values == 1
    if not (valid := flags | (values == 0)).all():
        index = np.unravel_index(valid.argmin(), valid.shape)
        raise InputError(f"'{name}' should hold 0 or 1, but row {index[0]} has {values[index]}.")
    return flags


def ends_from_flags(terminal: Array | np.bool_, timeout: Array | np.bool_ | bool = False) -> Array:
    """`[step]` ends. With both flags set, terminal wins."""
    ends = np.full(terminal.shape, ONGOING, np.int8)
    ends[timeout] = Ending.TIMEOUT
    ends[terminal] = Ending.TERMINAL
    return ends


def closed_ends(ends: Array, time_limit: int | None = None) -> Array:
    """End the last episode, and time out any that runs for `time_limit` steps without a flag."""
    if not len(ends):
        raise InputError("It holds no steps.")
    ends = ends.copy()
    if ends[-1] == ONGOING:
        ends[-1] = Ending.CUT
    if time_limit:
        last = np.flatnonzero(ends != ONGOING)
        before = np.append(-1, last[:-1])
        for episode in np.flatnonzero(last - before > time_limit):
            ends[before[episode] + time_limit : last[episode] : time_limit] = Ending.TIMEOUT
    return ends


def apply_time_limit[Data: EpisodeArrays](data: Data, time_limit: int | None) -> Data:
    """Count episodes of `time_limit` steps as time-outs, unless the data tells the two apart."""
    if time_limit is None:
        return data
    if (longest := data.lengths.max()) > time_limit:
        raise InputError(f"time_limit is {time_limit}, but an episode lasts {longest} steps.")
    reached = (data.lengths == time_limit) & (data.endings != Ending.TIMEOUT)
    terminal = reached & (data.endings == Ending.TERMINAL)
    notes = data.notes
    if terminal.any() and Ending.TIMEOUT in data.endings:
        reached &= ~terminal
        note = (
            f"{terminal.sum():,} episodes of {time_limit} steps stay terminal, because the data "
            "ends its time-outs without that flag."
        )
        notes = tuple(dict.fromkeys((*notes, note)))
    terminals = np.array(data.terminals)
    terminals[data.final_rows[reached & terminal] - 1] = False
    endings = np.where(reached, Ending.TIMEOUT, data.endings).astype(np.uint8)
    return data.changed(terminals=terminals, endings=endings, notes=notes)


def piled_up(lengths: Array, among: Array) -> Array:
    """Those of some episodes that have the greatest length, if so many do that it is a limit."""
    piled = among & (lengths == lengths.max())
    return piled & (lengths.max() > 1) & (piled.sum() >= max(3, PILE_UP * len(lengths)))


def pile_up_notes(data: EpisodeArrays) -> list[str]:
    """Say what was assumed when many of a file's terminal episodes share the greatest length."""
    piled = piled_up(data.lengths, data.endings == Ending.TERMINAL).sum()
    if not piled or Ending.TIMEOUT in data.endings or "format" not in data.origin:
        return []
    longest = data.lengths.max()
    return [
        f"{piled:,} episodes last exactly {longest} steps and are taken as terminal, as the file "
        f"flags them. If they are time-outs, pass time_limit={longest}."
    ]
