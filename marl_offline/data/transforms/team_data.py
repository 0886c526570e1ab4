"""One team's part of a dataset that logs the other agents too."""

import numpy as np

from marl_offline.data.building.rows import build_dataset, fit_width
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.team import Team
from marl_offline.data.transforms.alignment import adopt_spaces, refit_masks
from marl_offline.errors import InputError


def team_data(
    data: Dataset,
    names: list[str] | None,
    everyone: Team | None,
    clip_actions: bool | None = None,
) -> Dataset:
    """The data as `collect` would have logged it for the team `names`, among `everyone`."""
    if names is None or (everyone and len(data.team) != len(everyone)):
        return data
    if everyone:
        data = adopt_spaces(data, everyone, clip_actions)
    places = data.team.places(names)
    return data if len(places) == len(data.team) else _part(data, places)


def _part(data: Dataset, places: list[int]) -> Dataset:
    """Steps in which none of the team acts are merged into its last move, or else its first."""
    team = data.team.part(places)
    plays = np.add.reduceat(data.acted()[:, places].any(1), data.first_rows) > 0
    if not plays.any():
        raise InputError(f"{team.names} never act in the data.")
    data = data if plays.all() else data.take(plays)
    moves = data.acted()[:, places].any(1)
    rows = np.flatnonzero(moves | ~data.is_step)
    lengths = np.add.reduceat(moves, data.first_rows, dtype=int)
    finals = np.cumsum(lengths + 1) - 1
    starts = rows.copy()
    starts[finals - lengths] = data.first_rows
    terminals = np.logical_or.reduceat(data.terminals[:, places], starts)
    own = rows[:, None], places
    return build_dataset(
        team,
        lengths=lengths,
        endings=np.where(terminals[finals - 1].all(1), Ending.TERMINAL, data.endings),
        observations=fit_width(data.observations[own], team.observation_width),
        actions=fit_width(data.actions[own], team.action_columns),
        rewards=np.add.reduceat(data.rewards[:, places], starts) if data.has_rewards else None,
        present=data.present[own],
        terminals=terminals,
        legal=None if data.legal is None else refit_masks(data.legal[own], data.team, team),
        state=None if data.state is None else data.state[rows],
        figures={k: np.add.reduceat(v[:, places], starts) for k, v in data.figures.items()},
        origin=data.changed().origin,
        notes=data.notes,
        **data.annotations(),
    )
