"""The agents of a task, and whether data and an environment describe the same ones."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from marl_offline.data.spaces import (
    ActionSpace,
    Array,
    Box,
    Composite,
    Record,
    Space,
    images,
    leaves,
)
from marl_offline.data.text import abridged
from marl_offline.errors import InputError, unknown

ActionKind = Literal["discrete", "continuous", "multi_discrete"]
Sharing = Literal["shared", "independent", "grouped"]
TeamNames = tuple[str, str]  # what a message calls two teams that differ
DATA_AND_ENVIRONMENT = ("data", "environment")
ANT_ADVICE = (  # for 111 observations, where Ant-v4 has 27 and Ant-v5 has 105
    " D4RL's Ant fits env=gymnasium:Ant-v4 env_args.use_contact_forces=true "
    "env_args.contact_force_range=[0,0]."
)


class Agent(Record):
    name: str
    observation: Space
    action: ActionSpace

    @property
    def action_columns(self) -> int:
        return self.action.width if isinstance(self.action, Box) else len(self.action.counts)


class Team(Record):
    """Agents in the order of the agent axis. Narrower agents are padded with zeros."""

    agents: tuple[Agent, ...] = Field(min_length=1)
    named: bool = True  # False when the names are placeholders, to be matched by position

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if len(set(self.names)) < len(self):
            raise ValueError("agent names must differ")
        return self

    @classmethod
    def unnamed(cls, spaces: list[tuple[Space, ActionSpace]]) -> Self:
        agents = tuple(
            Agent(name=f"agent_{index}", observation=observation, action=action)
            for index, (observation, action) in enumerate(spaces)
        )
        return cls(agents=agents, named=False)

    def __repr__(self) -> str:
        spaces = {f"{agent.observation} -> {agent.action}" for agent in self.agents}
        shown = spaces.pop() if len(spaces) == 1 else f"{len(spaces)} kinds of spaces"
        return f"Team({abridged(self.names)}, {shown})"

    __str__ = __repr__

    def __len__(self) -> int:
        return len(self.agents)

    @cached_property
    def names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    @cached_property
    def alike(self) -> bool:
        """Whether all agents have the same spaces, but for bounds that were taken from data."""
        kinds = [
            (a.observation, _size(a.action) if a.action.inferred else a.action) for a in self.agents
        ]
        return kinds.count(kinds[0]) == len(kinds)

    @cached_property
    def action_kind(self) -> ActionKind:
        kinds = {agent.action.kind for agent in self.agents}
        if "box" not in kinds:
            return "multi_discrete" if "multi_discrete" in kinds else "discrete"
        if len(kinds) > 1:
            listed = ", ".join(f"{agent.name}: {agent.action}" for agent in self.agents)
            raise InputError(f"A team cannot mix discrete and continuous actions ({listed}).")
        return "continuous"

    @cached_property
    def observation_width(self) -> int:
        return max(agent.observation.width for agent in self.agents)

    @cached_property
    def observation_dtype(self) -> str:
        parts = (leaf for agent in self.agents for _, leaf in leaves(agent.observation))
        dtypes = {part.dtype if isinstance(part, Box) else "float32" for part in parts}
        return np.result_type(*dtypes).name

    @property
    def images(self) -> list[tuple[int, tuple[int, ...]]]:
        """Images that all agents have in the same columns. Others count as plain numbers."""
        first, *others = (images(agent.observation) for agent in self.agents)
        return [image for image in first if all(image in other for other in others)]

    @cached_property
    def action_columns(self) -> int:
        """The width of a stored action."""
        return max(agent.action_columns for agent in self.agents)

    def action_slots(self) -> Array:
        """`[agent, slot]`: which outputs of a policy exist for each agent.

        A slot is a dimension of a continuous action, or one choice of a discrete one. The parts
        of a MultiDiscrete action follow each other, each padded to the most choices of any.
        """
        return np.frombuffer(self.packed_slots, bool).reshape(len(self), -1).copy()

    @cached_property
    def packed_slots(self) -> bytes:
        """`action_slots`, which every step needs, in a form that leaves teams comparable."""
        counts = np.zeros((len(self), self.action_columns), int)
        for row, agent in zip(counts, self.agents, strict=True):
            row[: agent.action_columns] = getattr(agent.action, "counts", 1)
        return (np.arange(counts.max()) < counts[..., None]).tobytes()

    def action_bounds(self) -> tuple[Array, Array]:
        """`[agent, column]` limits of stored actions. Padding is held at zero."""
        low, high = np.zeros((2, len(self), self.action_columns), np.float32)
        for index, agent in enumerate(self.agents):
            own, space = (index, slice(agent.action_columns)), agent.action
            if isinstance(space, Box):
                low[own], high[own] = space.low or -np.inf, space.high or np.inf
            else:
                high[own] = np.subtract(space.counts, 1)
        return low, high

    def weight_sets(self, sharing: Sharing) -> list[int]:
        """The weight set of each agent. A group has one name stem, as in `knight_0`, and spaces."""
        if sharing != "grouped":
            return [0] * len(self) if sharing == "shared" else list(range(len(self)))
        kinds = [
            (_stem(agent.name), agent.observation, _size(agent.action)) for agent in self.agents
        ]
        firsts = [kinds.index(kind) for kind in kinds]
        return [sorted(set(firsts)).index(first) for first in firsts]

    def places(self, choices: Iterable[str]) -> list[int]:
        """Where the agents with these names are. `knight` stands for `knight_0` and its like."""
        titles = [{name, name.rpartition("_")[0] or name} for name in self.names]
        chosen, known = set(choices), set().union(*titles)
        if strangers := chosen - known:
            raise unknown("agent", min(strangers), known)
        return [index for index, own in enumerate(titles) if own & chosen]

    def part(self, places: Iterable[int]) -> Team:
        return Team(agents=tuple(self.agents[index] for index in places), named=self.named)

    def match(self, other: Team, names: TeamNames = DATA_AND_ENVIRONMENT) -> list[int]:
        """Where each of these agents is in `other`. A refusal calls the two teams by `names`."""
        this, that = names
        if len(other) != len(self):
            can_pick = len(self) < len(other) and that == "environment"
            hint = " To pick a team, set 'team' and 'others'." * can_pick
            raise InputError(
                f"The {this} has {len(self)} agents, but the {that} has {len(other)}.{hint}"
            )
        by_name = set(self.names) == set(other.names)
        if self.named and other.named and not by_name:
            raise InputError(
                f"The {this} has agents {self.names}, but the {that} has {other.names}."
            )
        order = [other.names.index(n) for n in self.names] if by_name else list(range(len(self)))
        for ours, theirs in zip(self.agents, (other.agents[i] for i in order), strict=True):
            if not _same_observations(ours.observation, theirs.observation, other):
                raise _mismatch(
                    theirs.name, "observations", ours.observation, theirs.observation, names
                )
            if not _same_actions(ours.action, theirs.action, other):
                raise _mismatch(theirs.name, "actions", ours.action, theirs.action, names)
        return order


def _stem(name: str) -> str:
    numbered = re.fullmatch(r"(.*\D)\d+", name)
    return numbered[1] if numbered else ""


def _size(space: ActionSpace) -> tuple[int, ...]:
    return (space.width,) if isinstance(space, Box) else space.counts


def _layout(space: Space) -> object:
    if isinstance(space, Composite):
        return [(name, _layout(part)) for name, part in space.parts.items()]
    return space.shape if isinstance(space, Box) else (space.counts, space.start)


def _same_observations(ours: Space, theirs: Space, team: Team) -> bool:
    if ours.inferred:  # files often pad every agent to the widest
        return ours.width in (theirs.width, team.observation_width)
    return _layout(ours) == _layout(theirs)


def _same_actions(ours: ActionSpace, theirs: ActionSpace, team: Team) -> bool:
    if isinstance(ours, Box) and isinstance(theirs, Box):
        return ours.width == theirs.width or (ours.inferred and ours.width == team.action_columns)
    if isinstance(ours, Box) or isinstance(theirs, Box):
        return False
    if ours.inferred:
        return len(ours.counts) == len(theirs.counts) and ours.start == theirs.start
    return _layout(ours) == _layout(theirs)


def _mismatch(name: str, what: str, ours: Space, theirs: Space, names: TeamNames) -> InputError:
    advice = ANT_ADVICE * (ours.width == 111 and theirs.width in (27, 105))
    return InputError(
        f"The {what} of {name} are {ours} in the {names[0]}, but {theirs} in the {names[1]}."
        + advice
    )
