"""Lays out episodes as a trained team reads them: its order of agents, its padding, its state."""

from dataclasses import dataclass

import numpy as np
from einops import rearrange

from marl_offline.data.building.precision import with_dtype
from marl_offline.data.building.rows import clipped, fit_width
from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array, as_type
from marl_offline.data.team import Team
from marl_offline.data.validation import check_values
from marl_offline.errors import InputError


@dataclass(frozen=True)
class Alignment:
    team: Team
    state_width: int
    joined: bool  # whether the state is the agents' observations side by side

    @classmethod
    def like(cls, data: Dataset) -> Alignment:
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
        figures = {name: values.take(places, 1) for name, values in data.figures.items()}
        return data.changed(team=team, state=state, figures=figures, **{"legal": None} | own)

    def _state(self, given: Array | None, observations: Array) -> Array | None:
        if not self.state_width:
            return None
        if self.joined:
            return _side_by_side(observations).astype(np.result_type(observations, np.float32))
        unknown = np.zeros((len(observations), self.state_width), np.float32)
        return given if self.knows_state(given) else unknown


def adopt_spaces(
    data: Dataset, environment: Team, clip_actions: bool | None = None, owner: str = "environment"
) -> Dataset:
    """The data under the names and spaces of an environment, or another `owner`, if it fits."""
    places = data.team.match(environment, ("data", owner))
    agents = tuple(environment.agents[index] for index in places)
    if data.team.named and not environment.named:
        names = data.team.names
        agents = tuple(a.model_copy(update={"name": n}) for a, n in zip(agents, names, strict=True))
    team = Team(agents=agents, named=data.team.named or environment.named)
    team = with_dtype(team, data.observations.dtype)
    for rows in data.chunks() if team.observation_dtype == "uint8" else ():
        as_type(data.observations[rows], "uint8")  # refuses what no pixel can hold
    for index, agent in enumerate(agents):
        width = agent.observation.width
        if any(data.observations[rows, index, width:].any() for rows in data.chunks()):
            raise InputError(
                f"The observations of {agent.name} have {team.observation_width} values in the "
                f"data, but {width} in the {owner}."
            )
    legal = None if data.legal is None else fit_width(data.legal, team.action_slots().shape[1])
    adopted = data.changed(team=team, legal=legal)
    adopted = clipped(adopted) if clip_actions else adopted
    check_values(adopted)
    return adopted


def refit_masks(legal: Array, source: Team, target: Team) -> Array:
    """`[row, agent, slot]` masks, moved from the slots of one team to those of another."""
    slots, parts = target.action_slots(), target.action_columns
    by_part = rearrange(legal, "r a (part choice) -> r a part choice", part=source.action_columns)
    by_part = fit_width(by_part, slots.shape[1] // parts)
    by_choice = fit_width(rearrange(by_part, "r a part choice -> r a choice part"), parts)
    return rearrange(by_choice, "r a choice part -> r a (part choice)") & slots


def _side_by_side(observations: Array) -> Array:
    return observations.reshape(len(observations), -1)
