"""A user's own arrays, with one row for each step and episodes back to back."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from einops import rearrange

from marl_offline.data.building.endings import ONGOING, apply_time_limit, as_flags, closed_ends
from marl_offline.data.building.inference import observation_box, side_by_side
from marl_offline.data.building.steps import StepLog, assemble
from marl_offline.data.dataset import Dataset
from marl_offline.data.figures import Rule, figure_name, usual_rule
from marl_offline.data.io.limits import check_agents
from marl_offline.data.logs.attendance import Attendance
from marl_offline.data.logs.boundaries import log_ends
from marl_offline.data.logs.figures import known, true_figure
from marl_offline.data.logs.filling import Filler, Timeline
from marl_offline.data.logs.mapping import LogMapping, read_mapping
from marl_offline.data.logs.rewards import LoggedRewards, true_rewards
from marl_offline.data.logs.teams import counted_from_zero, declared_team, slot_masks
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError
from marl_offline.keywords import ArrayKeywords, ArraysByAgent
from marl_offline.settings import Count, Settings

TEAM_FIELDS = ("episode", "lengths", "state", "next_state")
FLAG_FIELDS = ("terminated", "truncated", "present")
VECTOR_FIELDS = ("observations", "actions", "legal", "next_observations")
ARRAY_FIELDS = (*VECTOR_FIELDS, "rewards", *FLAG_FIELDS, *TEAM_FIELDS)


class Reading(Settings):
    time_limit: Count | None = None
    """The task's step limit, for data that cannot say which episodes are time-outs."""
    clip_actions: bool | None = None
    """Move continuous actions that are beyond their bounds onto them. By default only Minari's."""


def from_arrays(
    observations: ArraysByAgent,
    actions: ArraysByAgent,
    rewards: ArraysByAgent | None = None,
    *,
    time_limit: int | None = None,
    clip_actions: bool = False,
    **more: Unpack[ArrayKeywords],
) -> Dataset:
    """A dataset from `[step, agent, ...]` arrays, or dicts of `[step, ...]` arrays by agent.

    `more` holds `action_space`, which is required, and any of the arrays `terminated`,
    `truncated`, `episode`, `lengths`, `next_observations`, `present`, `legal`, `state` and
    `next_state`. `figures` holds more by name, such as a cost. The arrays are copied.
    """
    given = {"observations": observations, "actions": actions, "rewards": rewards} | more
    arrays = {name: given[name] for name in ARRAY_FIELDS if given.get(name) is not None}
    named = more.pop("figures", None) or {}
    if not isinstance(named, Mapping):
        raise InputError("'figures' should hold arrays by name, as in {'cost': costs}.")
    figures = {figure_name(str(key)): (own, usual_rule(str(key))) for key, own in named.items()}
    mapping = read_mapping({key: given[key] for key in more if key not in ARRAY_FIELDS})
    options = Reading.parse({"time_limit": time_limit, "clip_actions": clip_actions})
    return arrays_dataset(arrays, figures, mapping, options, {"format": "arrays"}, [])


def arrays_dataset(
    given: dict[str, Any],
    figures: Mapping[str, tuple[Any, Rule]],
    mapping: LogMapping,
    options: Reading,
    origin: dict[str, Any],
    notes: list[str],
) -> Dataset:
    given = {name: _numbers(values, name) for name, values in given.items()}
    names, count = _agents(given, mapping)
    timed = mapping.period or mapping.episode_steps or mapping.longest_closure is not None
    if timed or mapping.names_site or mapping.has_choices:
        raise InputError(
            "period, episode_steps, longest_closure, site and choices are for tables, and not for "
            "arrays."
        )
    own = {
        name: _by_agent(values, name, names, count)
        for name, values in given.items()
        if name not in TEAM_FIELDS
    }
    boxes = [observation_box(seen.shape[1:], seen.dtype) for seen in own["observations"]]
    columns = [math.prod(done.shape[1:]) for done in own["actions"]]
    team = declared_team(names, boxes, columns, mapping)
    arrays = {name: side_by_side(parts) for name, parts in own.items() if name != "legal"}
    steps = len(arrays["actions"])
    for name in arrays.keys() - VECTOR_FIELDS:
        if arrays[name].shape[::2] != (steps, 1):
            raise InputError(f"'{name}' should have one value for each of {steps} steps and agent.")
    flags = {n: as_flags(arrays[n][..., 0], n) for n in FLAG_FIELDS if n in arrays}
    present = flags.get("present", np.ones((steps, count), bool))
    last = _last_steps(given, steps)
    ends, end_notes = log_ends(flags.get("terminated"), flags.get("truncated"), present, last)
    time_limit = options.time_limit
    if last is None and not (time_limit or {"terminated", "truncated"} & flags.keys()):
        raise InputError(
            "Nothing says where episodes end. Give terminated, truncated, episode, lengths or "
            "time_limit."
        )
    own_columns = np.arange(team.action_columns) < np.array(columns)[:, None]
    acted = present & ~(mapping.is_missing(arrays["actions"], actions=True) & own_columns).any(2)
    if lost := int((present & ~acted).sum()):
        if not acted.any():
            raise InputError("Every value of 'actions' is missing.")
        end_notes.append(f"{lost:,} actions are missing, so their agents are taken as absent.")
    states = {name: given[name].copy() for name in ("state", "next_state") if name in given}
    log = StepLog(
        team,
        ends,
        {
            "observations": arrays["observations"],
            "actions": counted_from_zero(team, arrays["actions"]),
            "terminals": flags.get("terminated"),
            "present": acted,
            "state": states.get("state"),
        },
        {"observations": arrays.get("next_observations"), "state": states.get("next_state")},
        unflagged_limit=time_limit if last is None and "truncated" not in flags else None,
        notes=(*notes, *end_notes),
    )
    filler, ends = Filler(mapping), closed_ends(ends, log.unflagged_limit)
    _fill(log, own.get("legal"), ends != ONGOING, filler)
    attendance = Attendance(acted, flags.get("terminated"), ends)
    if "rewards" in arrays:
        one = isinstance(given["rewards"], np.ndarray) and given["rewards"].size == steps
        shared = mapping.shared_rewards or (one and count > 1)
        logged = LoggedRewards("rewards", arrays["rewards"][..., 0], present & ~acted, shared)
        log.steps["rewards"] = true_rewards(logged, attendance, filler)
    for name, (values, rule) in figures.items():
        title = f"figures.{name}"
        values = side_by_side(_by_agent(_numbers(values, title), title, names, count))
        if values.shape[::2] != (steps, 1):
            raise InputError(f"'{title}' should have one value for each of {steps} steps.")
        values = np.where(present, known(values[..., 0], mapping), np.nan)
        logged = LoggedRewards(name, values, present & ~acted, False)
        log.figures[name] = true_figure(logged, rule, attendance, filler)
    filler.annotate(log)
    if len(arrays["observations"]) != steps:
        _separate_finals(log)
    return apply_time_limit(assemble(log, origin, bool(options.clip_actions)), time_limit)


def _fill(log: StepLog, masks: list[Array] | None, last: Array, filler: Filler) -> None:
    """Fill what is missing from the observations, the state and the masks."""
    acted, episodes = log.steps["present"], np.cumsum(last) - last
    holes, agents = {}, log.team.agents

    def carry(values: Array, seen: Array, names: list[list[str]], steps: Array) -> Array:
        own = episodes[steps]  # their order stands for the time
        return filler.carry(values, seen[steps], names, Timeline(steps, own, own, own))

    steps = _steps_of("observations", log.steps["observations"], last)
    names = [["observations"] * agent.observation.width for agent in agents]
    values = log.steps["observations"]
    holes["observations"] = carry(values, acted, names, steps)
    if (state := log.steps["state"]) is not None:
        steps, values = _steps_of("state", state, last), state.reshape(len(state), 1, -1)
        anyone, names = acted.any(1, keepdims=True), [["state"] * values.shape[2]]
        holes["state"] = carry(values, anyone, names, steps)
    filler.successors(log, holes, last)
    if masks:
        steps = _steps_of("legal", masks[0], last)
        acting = acted[steps] & (np.diff(steps, prepend=-1) > 0)[:, None]
        log.steps["legal"] = slot_masks(log.team, masks, acted[steps], acting, steps, filler)


def _steps_of(name: str, values: Array, last: Array) -> Array:
    """The step of each row, where an episode's final row counts for its last step."""
    steps = np.arange(len(last))
    if len(values) not in (len(last), len(last) + last.sum()):
        raise InputError(
            f"'{name}' has {len(values)} rows, but should have {len(last)}, or "
            f"{len(last) + last.sum()} with each episode's final observation."
        )
    return steps if len(values) == len(last) else np.repeat(steps, 1 + last)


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
        return list(rearrange(values, "step agent ... -> agent step ..."))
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
    for name in ("observations", "legal", "state"):
        if (values := log.steps.get(name)) is not None and len(values) == final_rows[-1] + 1:
            log.finals[name], log.steps[name] = values[final_rows], np.delete(values, final_rows, 0)
