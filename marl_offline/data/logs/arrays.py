"""A user's own arrays, with one row for each step and episodes back to back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.endings import ONGOING, apply_time_limit, as_flags, closed_ends
from marl_offline.data.inference import observation_box, side_by_side
from marl_offline.data.limits import check_agents
from marl_offline.data.logs.boundaries import log_ends
from marl_offline.data.logs.mapping import LogMapping, read_mapping
from marl_offline.data.logs.teams import counted_from_zero, declared_team, slot_masks
from marl_offline.data.spaces import Array
from marl_offline.data.steps import StepLog, assemble
from marl_offline.errors import InputError
from marl_offline.settings import Count, Settings

TEAM_FIELDS = ("episode", "lengths", "state", "next_state")
FLAG_FIELDS = ("terminated", "truncated", "present")
VECTOR_FIELDS = ("observations", "actions", "legal", "next_observations")
ARRAY_FIELDS = (*VECTOR_FIELDS, "rewards", *FLAG_FIELDS, *TEAM_FIELDS)


class _Limit(Settings):
    time_limit: Count | None = None


def checked_limit(time_limit: Any) -> int | None:
    return _Limit.parse({"time_limit": time_limit}).time_limit


def from_arrays(
    observations: Any,
    actions: Any,
    rewards: Any = None,
    *,
    time_limit: int | None = None,
    **more: Any,
) -> Dataset:
    """A dataset from `[step, agent, ...]` arrays, or dicts of `[step, ...]` arrays by agent.

    `more` holds `action_space`, which is required, and any of the arrays `terminated`,
    `truncated`, `episode`, `lengths`, `next_observations`, `present`, `legal`, `state` and
    `next_state`. The arrays are copied.
    """
    given = {"observations": observations, "actions": actions, "rewards": rewards} | more
    arrays = {name: given[name] for name in ARRAY_FIELDS if given.get(name) is not None}
    mapping = read_mapping({key: more[key] for key in more.keys() - set(ARRAY_FIELDS)})
    time_limit = checked_limit(time_limit)
    data = arrays_dataset(arrays, mapping, time_limit, {"format": "arrays"}, [])
    return apply_time_limit(data, time_limit)


def arrays_dataset(
    given: dict[str, Any],
    mapping: LogMapping,
    time_limit: int | None,
    origin: dict[str, Any],
    notes: list[str],
) -> Dataset:
    given = {name: _numbers(values, name) for name, values in given.items()}
    names, count = _agents(given, mapping)
    spaces = [mapping.action_space, *(mapping.action_spaces or {}).values()]
    if mapping.period or mapping.episode_steps or any(own and own.choices for own in spaces):
        raise InputError("period, episode_steps and choices are for tables, and not for arrays.")
    own = {
        name: _by_agent(values, name, names, count)
        for name, values in given.items()
        if name not in TEAM_FIELDS
    }
    boxes = [observation_box(seen.shape[1:], seen.dtype) for seen in own["observations"]]
    columns = [math.prod(done.shape[1:]) for done in own["actions"]]
    team = declared_team(names, boxes, columns, mapping)
    arrays = {name: side_by_side(parts) for name, parts in own.items() if name != "legal"}
    if "legal" in own:
        arrays["legal"] = slot_masks(team, own["legal"])
    steps = len(arrays["actions"])
    for name in arrays.keys() - VECTOR_FIELDS:
        if arrays[name].shape[::2] != (steps, 1):
            raise InputError(f"'{name}' should have one value for each of {steps} steps and agent.")
    flags = {n: as_flags(arrays[n][..., 0], n) for n in FLAG_FIELDS if n in arrays}
    present = flags.get("present", np.ones((steps, count), bool))
    last = _last_steps(given, steps)
    ends, end_notes = log_ends(flags.get("terminated"), flags.get("truncated"), present, last)
    log = StepLog(
        team,
        ends,
        {
            "observations": arrays["observations"],
            "actions": counted_from_zero(team, arrays["actions"]),
            "rewards": arrays.get("rewards"),
            "terminals": flags.get("terminated"),
            "present": present,
            "legal": arrays.get("legal"),
            "state": given.get("state"),
        },
        {"observations": arrays.get("next_observations"), "state": given.get("next_state")},
        unflagged_limit=time_limit if last is None and "truncated" not in flags else None,
        notes=(*notes, *end_notes),
    )
    if last is None and not (time_limit or {"terminated", "truncated"} & flags.keys()):
        raise InputError(
            "Nothing says where episodes end. Give terminated, truncated, episode, lengths or "
            "time_limit."
        )
    if len(arrays["observations"]) != steps:
        _separate_finals(log)
    return assemble(log, origin)


def _numbers(values: Any, name: str) -> Any:
    if isinstance(values, Mapping) and name not in TEAM_FIELDS:
        return {str(agent): _numbers(own, name) for agent, own in values.items()}
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of '{name}' differ in length.") from None
    if not array.ndim or not array.size or (array.dtype.kind not in "biuf" and name != "episode"):
        raise InputError(f"'{name}' should be rows of numbers, but is {array.dtype}{array.shape}.")
    return array


def _agents(given: dict[str, Any], mapping: LogMapping) -> tuple[list[str] | None, int]:
    """The agents' names, if they have any, and their number."""
    observations, actions = given["observations"], given["actions"]
    rewards = given.get("rewards", np.zeros(0))
    if isinstance(mapping.agents, list):
        return mapping.agents, len(mapping.agents)
    if isinstance(observations, dict):
        return list(observations), len(observations)
    if mapping.agents or isinstance(actions, dict) or isinstance(rewards, dict):
        return None, mapping.agents or 1
    if rewards.ndim > 1 and rewards.shape[1] > 1:
        return None, rewards.shape[1]
    if observations.ndim > 2 and actions.shape[1:2] == observations.shape[1:2] != (1,):
        raise InputError(
            f"Observations of shape {observations.shape} could be those of {actions.shape[1]} "
            f"agents or of one. Set agents={actions.shape[1]} or agents=1."
        )
    return None, 1


def _by_agent(values: Any, name: str, names: list[str] | None, count: int) -> list[Array]:
    check_agents(count)
    if isinstance(values, dict):
        if values.keys() != set(names or ()) or len(set(map(len, values.values()))) > 1:
            raise InputError(f"'{name}' should have arrays of one length for the agents {names}.")
        return [values[agent] for agent in names or ()]
    if values.shape[1:2] == (count,) and (count > 1 or values.ndim > 2):
        return list(values.swapaxes(0, 1))
    if count == 1 or (name not in VECTOR_FIELDS and values.size == len(values)):
        return [values] * count
    raise InputError(f"'{name}' has shape {values.shape}, but should be [step, {count} agents].")


def _last_steps(given: dict[str, Array], steps: int) -> Array | None:
    if "lengths" in given:
        lengths = given["lengths"].ravel()
        if lengths.min() < 1 or (lengths % 1).any() or lengths.sum(dtype=float) != steps:
            raise InputError(f"'lengths' should be positive whole numbers that add up to {steps}.")
        return np.isin(np.arange(1, steps + 1), np.cumsum(lengths, dtype=int))
    if "episode" not in given:
        return None
    labels = given["episode"].ravel()
    last = np.append(labels[1:] != labels[:-1], True)
    if len(labels) != steps or last.sum() != len(np.unique(labels)):
        raise InputError(f"'episode' should label {steps} steps, with each episode's together.")
    return last


def _separate_finals(log: StepLog) -> None:
    """Take the final rows out of arrays that have one more row for each episode."""
    log.ends, log.successors = closed_ends(log.ends, log.unflagged_limit), {}
    last = np.flatnonzero(log.ends != ONGOING)
    final_rows = last + 1 + np.arange(len(last))
    if len(log.steps["observations"]) != final_rows[-1] + 1:
        raise InputError(
            f"'observations' has {len(log.steps['observations'])} rows, but should have "
            f"{len(log.ends)}, or {final_rows[-1] + 1} with each episode's final observation."
        )
    for name in ("observations", "legal", "state"):
        if (values := log.steps[name]) is not None and len(values) == final_rows[-1] + 1:
            log.finals[name], log.steps[name] = values[final_rows], np.delete(values, final_rows, 0)
