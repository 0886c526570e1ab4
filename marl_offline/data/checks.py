"""What makes data unusable, and what merely deserves a warning."""

import numpy as np

from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError

BOUND_SLACK = 1e-4  # of the action range: rounding in text logs and float32 casts
LARGEST_VALUE = 1e18  # its square still fits float32


def check(data: Dataset) -> list[str]:
    check_values(data)
    if data.origin.get("sha256", data.fingerprint) != data.fingerprint:
        raise InputError("The dataset is damaged: its arrays do not match their recorded hash.")
    return [*data.notes, *_illegal_actions(data)]


def check_layout(data: Dataset) -> None:
    """Refuse arrays whose shapes disagree. This reads no rows."""
    team, lengths = data.team, data.lengths
    if lengths.ndim != 1 or not len(lengths) or lengths.min() < 1:
        raise InputError("'lengths' should hold a positive step count for each episode.")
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
        expected["state"] = (rows[0], *data.state.shape[-1:])
    for name, array in data.arrays().items():
        if array.shape != (shape := expected.get(name, rows)):
            raise InputError(f"'{name}' has shape {array.shape}, but should have {shape}.")
    if data.endings.max() > max(Ending):
        raise InputError("'endings' holds an unknown kind of ending.")


def check_values(data: Dataset) -> None:
    """Refuse NaN, infinity, overflow and actions outside their space."""
    check_layout(data)
    low, high = data.team.action_bounds()
    discrete = data.team.action_kind != "continuous"
    slack = 0 if discrete else BOUND_SLACK * np.nan_to_num(high - low, posinf=1)
    for rows in data.chunks():
        for name, array in data.arrays().items():
            values = array[rows]
            if array.dtype.kind == "f" and not max(-values.min(), values.max()) < LARGEST_VALUE:
                bad = ~(np.abs(values) < LARGEST_VALUE)
                raise InputError(f"'{name}' holds {_first(data, name, rows, bad)}.")
        actions = data.actions[rows]
        outside = (actions < low - slack) | (actions > high + slack)
        if discrete:
            outside |= actions != np.floor(actions)
        outside &= data.acted(rows)[..., None]
        if outside.any():
            space = data.team.agents[np.argwhere(outside)[0, 1]].action
            raise InputError(
                f"'actions' holds {_first(data, 'actions', rows, outside)}, outside {space}."
            )


def _first(data: Dataset, name: str, rows: slice, bad: Array) -> str:
    index = np.unravel_index(bad.argmax(), bad.shape)
    value = getattr(data, name)[rows][index]
    agent = "" if name == "state" else f", agent {data.team.names[index[1]]}"
    return f"{value:g} at {data.locate(rows.start + int(index[0]))}{agent}"


def _illegal_actions(data: Dataset) -> list[str]:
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
