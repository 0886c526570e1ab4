"""What makes data unusable, and what merely deserves a warning."""

import numpy as np

from marl_offline.data.building.endings import pile_up_notes
from marl_offline.data.episode_arrays import Ending, EpisodeArrays
from marl_offline.data.io.limits import MAX_CHOICES, check_agents
from marl_offline.data.spaces import Array, Box
from marl_offline.data.team import Team
from marl_offline.data.text import printable
from marl_offline.errors import InputError

BOUND_SLACK = 1e-4  # of the action range: rounding in text logs and float32 casts
LARGEST_VALUE = 1e19  # above any int64, and its square still fits float32


def check(data: EpisodeArrays) -> list[str]:
    check_values(data)
    data.verify()
    return [
        printable(note) for note in (*data.notes, *pile_up_notes(data), *_illegal_actions(data))
    ]


def check_team(team: Team) -> None:
    """Refuse spaces that are too large to lay out, or that contradict themselves."""
    check_agents(len(team))
    for agent in team.agents:
        space = agent.action
        if space.width > MAX_CHOICES:
            raise InputError(
                f"The actions of {agent.name} have {space.width:,} choices or dimensions, and the "
                f"limit is {MAX_CHOICES:,}."
            )
        if isinstance(space, Box) and any(
            b and len(b) != space.width for b in (space.low, space.high)
        ):
            raise InputError(
                f"The action bounds of {agent.name} do not fit the shape {space.shape}."
            )


def check_layout(data: EpisodeArrays) -> None:
    """Refuse arrays whose shapes disagree. This reads no rows."""
    team, lengths = data.team, data.lengths
    check_team(team)
    if lengths.ndim != 1 or not len(lengths) or not 0 < lengths.min() <= lengths.max() < data.rows:
        raise InputError("'lengths' should hold each episode's number of steps.")
    rows = (data.steps + data.episodes, len(team))
    expected = {
        "observations": (*rows, team.observation_width),
        "actions": (*rows, team.action_columns),
        "endings": lengths.shape,
        "lengths": lengths.shape,
    }
    if data.legal is not None:
        expected["legal"] = (*rows, team.action_slots().shape[1])
    if data.state is not None:
        if not data.state.size:
            raise InputError("'state' is empty. Leave it out if there is no global state.")
        expected["state"] = (rows[0], *data.state.shape[-1:])
    for name, array in data.arrays().items():
        if array.shape != (shape := expected.get(name, rows)):
            raise InputError(f"'{name}' has shape {array.shape}, but should have {shape}.")
    for name, array in data.figures.items():
        if array.shape != rows:
            raise InputError(f"The figure {name!r} has shape {array.shape}, and not {rows}.")
    if data.endings.max() > max(Ending):
        raise InputError("'endings' holds an unknown kind of ending.")
    _check_annotations(data)


def _check_annotations(data: EpisodeArrays) -> None:
    listed = [("sites", data.sites, ()), ("times", data.times, (2,))]
    for name, array, shape in [*listed, *(("fills", own, ()) for own in data.fills.values())]:
        if array is not None and array.shape != (data.episodes, *shape):
            raise InputError(f"'{name}' has shape {array.shape}, for {data.episodes} episodes.")
    known = len(data.origin.get("site_names", ()))
    if data.sites is not None and not 0 <= data.sites.min() <= data.sites.max() < known:
        raise InputError("'sites' should hold places in the origin's 'site_names'.")


def bound_slack(low: Array, high: Array) -> Array:
    """How far a continuous action may lie outside its bounds."""
    return BOUND_SLACK * np.nan_to_num(high.astype(float) - low, posinf=1)


def check_values(data: EpisodeArrays) -> None:
    """Refuse NaN, infinity, overflow and actions outside their space."""
    check_layout(data)
    low, high = data.team.action_bounds()
    discrete = data.team.action_kind != "continuous"
    slack = 0 if discrete else bound_slack(low, high)
    for rows in data.chunks():
        for name, array in data.arrays().items():
            values = array[rows]
            if array.dtype.kind == "f" and not max(-values.min(), values.max()) < LARGEST_VALUE:
                bad = ~(np.abs(values) < LARGEST_VALUE)
                raise InputError(f"'{name}' holds {_first(data, name, rows, bad)}.")
        for name, array in data.figures.items():
            if (bad := ~(np.abs(array[rows]) < LARGEST_VALUE)).any():
                place = data.locate(rows.start + int(bad.any(1).argmax()))
                raise InputError(f"The figure {name!r} holds {array[rows][bad][0]:g} at {place}.")
        actions = data.actions[rows]
        outside = (actions < low - slack) | (actions > high + slack)
        if discrete:
            outside |= actions != np.floor(actions)
        outside &= data.acted(rows)[..., None]
        if outside.any():
            space = data.team.agents[np.argwhere(outside)[0, 1]].action
            hint = "" if discrete else " To move such actions onto the bounds, set clip_actions."
            raise InputError(
                f"'actions' holds {_first(data, 'actions', rows, outside)}, outside {space}.{hint}"
            )


def _first(data: EpisodeArrays, name: str, rows: slice, bad: Array) -> str:
    index = np.unravel_index(bad.argmax(), bad.shape)
    value = getattr(data, name)[rows][index]
    agent = "" if name == "state" else f", agent {data.team.names[index[1]]}"
    if (
        name == "actions"
        and (start := np.ravel(getattr(data.team.agents[index[1]].action, "start", 0))).any()
    ):
        value = value + start[index[2] % len(start)]  # as it was logged
    return f"{value:g} at {data.locate(rows.start + int(index[0]))}{printable(agent)}"


def _illegal_actions(data: EpisodeArrays) -> list[str]:
    if data.legal is None:
        return []
    count, example = 0, ""
    for rows in data.chunks():
        actions = data.actions[rows, ..., None]
        legal = data.legal[rows].reshape(*actions.shape[:-1], -1)
        allowed = np.take_along_axis(legal, actions, -1)[..., 0] | ~legal.any(-1)
        illegal = ~allowed & data.acted(rows)[..., None]
        if illegal.any():
            count += int(illegal.any(-1).sum())
            example = example or _first(data, "actions", rows, illegal)
    if not count:
        return []
    return [
        f"{count:,} logged actions are illegal under their masks; the first is {example}. "
        "Training treats them as legal at those steps."
    ]
