"""D4RL HDF5: flat arrays of one agent's steps."""

from pathlib import Path

import numpy as np

from marl_offline.data.building.endings import ends_from_flags
from marl_offline.data.building.inference import Sliceable, stored_actions, uniform_team
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset
from marl_offline.data.figures import stored_figures
from marl_offline.data.formats.hdf5 import has_keys, open_hdf5
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError

NAME = "D4RL"
NO_TIMEOUTS = (
    "The file marks no time-outs, so only terminal steps end an episode. If the task has a step "
    "limit, pass it as time_limit (1000 for D4RL's locomotion tasks)."
)
GOAL_FLAGS = (
    "'terminals' marks reached goals with no reset after them, as in antmaze. Episodes are split "
    "at 'timeouts' only, and the flags just stop bootstrapping."
)


def recognises(path: Path) -> bool:
    return has_keys(path, "observations", "actions", "terminals")


def read(path: Path, time_limit: int | None) -> Dataset:
    with open_hdf5(path) as file:
        steps = {key: file[key] for key in ("observations", "actions")}
        steps["rewards"] = file.get("rewards")
        terminal = file.flags("terminals")
        timeout = file.flags("timeouts") if "timeouts" in file else np.zeros_like(terminal)
        if len(timeout) != len(terminal):
            raise InputError("'timeouts' and 'terminals' have different lengths.")
        action = stored_actions(steps["actions"], steps["actions"].shape[1:])
        log = StepLog(
            uniform_team(steps["observations"], action, agent_axis=None),
            ends_from_flags(terminal & ~timeout, timeout),  # in this format the limit wins
            steps,
            successors={"observations": file.get("next_observations")},
        )

        def reported(key: str) -> Array | None:
            own = "costs" if key == "cost" and "costs" in file else f"infos/{key}"
            return file.read(own) if own in file else None

        log.figures = stored_figures(reported, len(terminal), 1)
        if not timeout.any():
            log.unflagged_limit = time_limit
            if not time_limit and "timeouts" not in file and "next_observations" not in file:
                log.notes = (NO_TIMEOUTS,)
        elif _marks_goals(terminal, timeout, steps["rewards"]):
            log.ends = ends_from_flags(np.zeros_like(terminal), timeout)
            log.steps["terminals"], log.notes = terminal, (GOAL_FLAGS,)
        return assemble(log, {"format": NAME, "file": path.name})


def _marks_goals(terminal: Array, timeout: Array, rewards: Sliceable) -> bool:
    """Whether the task went on after its terminal flags.

    A reset restarts the step counter, so that the next time-out comes a whole limit later.
    """
    ends = np.flatnonzero(terminal | timeout)
    timed = timeout[ends]
    since_flag = np.diff(ends, prepend=-1)
    after_terminal = since_flag[1:][timed[1:] & ~timed[:-1]]
    if not len(after_terminal):
        return False
    limit = since_flag[timed].max()
    restarted = limit > 1 and np.mean(after_terminal == limit) > 0.5
    if restarted and timed.sum() > 1:
        return False
    if (terminal[1:] & terminal[:-1]).sum() > terminal.sum() / 2:  # the flags come in runs
        return True
    if rewards is None:
        return False
    paid = np.ravel(rewards[:])
    only_at_the_end = not timeout[:-1].any()
    return not (restarted or only_at_the_end) and np.array_equal(paid > paid.min(), terminal)
