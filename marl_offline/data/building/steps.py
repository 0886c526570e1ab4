"""From logs with one row for each step to the row layout, a block at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marl_offline.data.building.endings import ONGOING, closed_ends, piled_up
from marl_offline.data.building.inference import Sliceable
from marl_offline.data.building.precision import stored_dtype
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.building.slipped_flags import slipped_flag_notes
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.figures import Reports, figure_rows
from marl_offline.data.io.limits import allocate
from marl_offline.data.spaces import Array, Box
from marl_offline.data.team import Team
from marl_offline.errors import InputError

BLOCK_VALUES = 1 << 18
SAME_VALUE = 1e-4  # relative; a successor may have been rounded differently


@dataclass
class StepLog:
    """Episodes back to back. The keys of the dicts are `Dataset` fields."""

    team: Team
    ends: Array  # [step] an `Ending`, or ONGOING
    steps: dict[str, Sliceable]  # [step, ...]; None stands for a missing field
    successors: dict[str, Sliceable] = field(default_factory=dict)  # [step, ...] after each step
    finals: dict[str, Array] = field(default_factory=dict)  # or [episode, ...] after the last
    unflagged_limit: int | None = None  # time out by counting steps, where no flag does it
    notes: tuple[str, ...] = ()
    sites: Array | None = None  # [step]
    times: Array | None = None  # [step]
    sentinels: tuple[float, ...] | None = None
    fills: dict[str, Array] = field(default_factory=dict)  # the step of each filled cell
    figures: dict[str, Reports] = field(default_factory=dict)


class _Layout:
    """Where each step goes, once every episode has gained its final row."""

    def __init__(self, ends: Array) -> None:
        self.last = np.flatnonzero(ends != ONGOING)
        self.lengths = np.diff(self.last, prepend=-1)
        self.endings = ends[self.last]
        self.final_rows = self.rows(self.last) + 1
        self.steps = len(ends)

    def rows(self, steps: Array) -> Array:
        return steps + np.searchsorted(self.last, steps)

    def blocks(self, name: str, source: Sliceable, into: Array) -> Iterator[tuple[Array, Array]]:
        """The steps and values of each block of `source`, in the shape and type of `into`."""
        if source.shape[:1] != (self.steps,):
            raise InputError(
                f"'{name}' has shape {source.shape}, but there are {self.steps} steps."
            )
        width, own = math.prod(source.shape[1:]), into.shape[1:]
        if width == 1 and len(own) == 1:  # one value for the whole team
            own = (1,)
        if width != math.prod(own):
            raise InputError(f"'{name}' has shape {source.shape}, but a step needs {own}.")
        size = max(1, BLOCK_VALUES // width)
        if chunks := getattr(source, "chunks", None):  # so that none is decompressed twice
            size = -(-size // chunks[0]) * chunks[0]
        for first in range(0, self.steps, size):
            steps = np.arange(first, min(first + size, self.steps))
            yield steps, np.asarray(source[first : steps[-1] + 1], into.dtype).reshape(-1, *own)


def assemble(log: StepLog, origin: dict[str, Any], clip_actions: bool = False) -> Dataset:
    """The log as a dataset. An episode is also ended where a successor is not the next row."""
    layout, notes = _Layout(closed_ends(log.ends, log.unflagged_limit)), list(log.notes)
    with np.errstate(over="ignore", invalid="ignore"):  # bad numbers are refused later, by place
        arrays, jumps = _place(log, layout)
        if not np.isin(jumps, layout.last).all():
            arrays.clear()
            ends = log.ends.copy()
            ends[jumps] = Ending.CUT
            layout = _Layout(closed_ends(ends, log.unflagged_limit))
            notes += _settle_jumps(layout, jumps, log.unflagged_limit)
            arrays, _ = _place(log, layout)
        after = log.finals | log.successors
        if after.get("observations") is None:
            notes += slipped_flag_notes(arrays["observations"], arrays["present"], layout.lengths)
    if after.get("observations") is not None and "state" in arrays and after.get("state") is None:
        arrays["present"][layout.final_rows] = False
        notes.append("Final observations were dropped, because the state after them is missing.")
    return build_dataset(
        log.team,
        lengths=layout.lengths,
        endings=layout.endings,
        rewards=arrays.pop("rewards", None),
        **arrays,
        figures=figure_rows(log.figures, layout.lengths),
        origin=origin,
        notes=tuple(notes),
        clip_actions=clip_actions,
        **_annotations(log, layout),
    )


def _annotations(log: StepLog, layout: _Layout) -> dict[str, Any]:
    spans = np.stack([layout.last - layout.lengths + 1, layout.last], 1)
    return {
        "sites": None if log.sites is None else log.sites[layout.last].astype(np.int32),
        "times": None if log.times is None else log.times[spans].astype(float),
        "sentinels": log.sentinels,
        "fills": {
            name: np.bincount(np.searchsorted(layout.last, steps), minlength=len(spans))
            for name, steps in log.fills.items()
        },
    }


def _dtype(log: StepLog, name: str) -> str:
    """Wide enough for the observations or the state, which `build_dataset` may narrow further."""
    source = log.steps[name]
    if name == "observations" and log.team.observation_dtype == "uint8":
        given = (source, log.finals.get(name), log.successors.get(name))
        if all(own is None or own.dtype == np.uint8 for own in given):
            return "uint8"
    if "present" in log.steps and not np.can_cast(source.dtype, np.float32):
        return "float64"  # what fills absent agents must not decide
    return stored_dtype(source)


def _empty(log: StepLog, name: str, rows: int) -> Array:
    team = log.team
    if name == "state":
        return allocate((rows, math.prod(log.steps[name].shape[1:])), _dtype(log, name))
    if name == "legal":
        return allocate((rows, *team.action_slots().shape), bool)
    if name == "observations":
        return allocate((rows, len(team), team.observation_width), _dtype(log, name))
    if name == "actions":
        return allocate((rows, len(team), team.action_columns), np.float32)
    return allocate((rows, len(team)), np.float32 if name == "rewards" else bool)


def _place(log: StepLog, layout: _Layout) -> tuple[dict[str, Any], Array]:
    """The arrays in the row layout, and the unflagged steps whose successor is not the next row."""
    given = {name: source for name, source in log.steps.items() if source is not None}
    if isinstance(log.team.agents[0].action, Box):
        given.pop("legal", None)
    given.setdefault("present", np.broadcast_to(True, layout.steps))
    arrays = {name: _empty(log, name, layout.final_rows[-1] + 1) for name in given}
    for name, source in given.items():
        for steps, values in layout.blocks(name, source, arrays[name]):
            arrays[name][layout.rows(steps)] = values
    successors = {name: source for name, source in log.successors.items() if source is not None}
    if "observations" in successors | log.finals:
        arrays["present"][layout.final_rows] = arrays["present"][layout.final_rows - 1]
    for name in log.finals.keys() & arrays.keys():
        arrays[name][layout.final_rows] = log.finals[name].reshape(-1, *arrays[name].shape[1:])
    jumps = [np.zeros(0, int)]
    for name in successors.keys() & arrays.keys():
        for steps, values in layout.blocks(f"next_{name}", successors[name], arrays[name]):
            last = layout.last[slice(*np.searchsorted(layout.last, [steps[0], steps[-1] + 1]))]
            arrays[name][layout.rows(last) + 1] = values[last - steps[0]]
            if name == "observations":
                jumps.append(_jumps(log, layout, arrays, steps, values))
    return arrays, np.concatenate(jumps)


def _jumps(
    log: StepLog, layout: _Layout, arrays: dict[str, Array], steps: Array, successors: Array
) -> Array:
    following = arrays["observations"][layout.rows(steps[steps + 1 < layout.steps] + 1)]
    differing = np.flatnonzero(following != successors[: len(following)]) // successors[0].size
    suspects = np.unique(differing)
    suspects = suspects[log.ends[steps[suspects]] == ONGOING]
    ours, theirs = (side[suspects].astype(float) for side in (following, successors))
    apart = np.abs(ours - theirs) > SAME_VALUE * (1 + np.abs(ours) + np.abs(theirs))
    steps, present = steps[suspects], arrays["present"]
    both = present[layout.rows(steps)] & present[layout.rows(steps + 1)]
    return steps[(apart.any(-1) & both).any(-1)]


def _settle_jumps(layout: _Layout, jumps: Array, time_limit: int | None) -> list[str]:
    """Make time-outs of the jumps that come at one length, and say what was done."""
    cut = layout.endings == Ending.CUT
    timed = cut & (layout.lengths == time_limit) if time_limit else piled_up(layout.lengths, cut)
    layout.endings[timed] = Ending.TIMEOUT
    notes = []
    if timed.any() and not time_limit:
        notes.append(
            f"{timed.sum():,} episodes restart without a flag after exactly "
            f"{layout.lengths.max()} steps, and are taken as time-outs."
        )
    if len(odd := np.setdiff1d(jumps, layout.last[timed])):
        notes.append(
            f"At {len(odd):,} steps the stored successor is not the next row, first at row "
            f"{odd[0]}. Each ends an episode, which counts as unfinished."
        )
    return notes
