"""Lays out episodes as a trained team reads them: its order of agents, its padding, its state."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from marl_offline.data.building import fit_width
from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.rollout.interface import refit_masks


@dataclass(frozen=True)
class Alignment:
    team: Team
    state_width: int
    joined: bool  # whether the state is the agents' observations side by side

    @classmethod
    def like(cls, data: Dataset) -> "Alignment":
        if data.state is None:
            return cls(data.team, 0, joined=False)
        rows = next(data.chunks())
        state, seen = data.state[rows], _side_by_side(data.observations[rows])
        joined = state.shape == seen.shape and np.allclose(state, seen)
        return cls(data.team, state.shape[1], joined)

    @property
    def needs_state(self) -> bool:
        """Whether an environment has to give its own."""
        return bool(self.state_width) and not self.joined

    def knows_state(self, state: Array | None) -> bool:
        """Whether episodes that come with such a state can be given the team's."""
        return not self.needs_state or (state is not None and state.shape[1] == self.state_width)

    def __call__(self, data: Dataset) -> Dataset:
        """A state that cannot be known becomes zeros, so check `knows_state` if it is read."""
        team = self.team
        places = team.match(data.team)
        own = {
            name: array.take(places, 1)
            for name, array in data.arrays().items()
            if name in ("observations", "actions", "rewards", "terminals", "present", "legal")
        }
        seen = fit_width(own["observations"], team.observation_width)
        own["observations"] = seen.astype(team.observation_dtype, copy=False)
        own["actions"] = fit_width(own["actions"], team.action_columns)
        if team.action_kind == "continuous":
            own.pop("legal", None)
        elif data.legal is None:
            own["legal"] = np.tile(team.action_slots(), (data.rows, 1, 1))
        else:
            own["legal"] = refit_masks(own["legal"], data.team, team)
        state = self._state(data.state, seen)
        return data.changed(team=team, state=state, **{"legal": None} | own)

    def _state(self, given: Array | None, observations: Array) -> Array | None:
        if not self.state_width:
            return None
        if self.joined:
            return _side_by_side(observations).astype(np.result_type(observations, np.float32))
        unknown = np.zeros((len(observations), self.state_width), np.float32)
        return given if self.knows_state(given) else unknown


@contextmanager
def comparing(ours: str, theirs: str) -> Iterator[None]:
    """Rename the two sides in a refusal of `Team.match`, which speaks of data and environment."""
    try:
        yield
    except InputError as error:
        sides = {"data": ours, "environment": theirs}
        message = str(error) if theirs == "environment" else str(error).split(" To pick a team")[0]
        message = re.sub("(?<=[Tt]he )(data|environment)", lambda found: sides[found[0]], message)
        raise InputError(message) from None


def _side_by_side(observations: Array) -> Array:
    return observations.reshape(len(observations), -1)
