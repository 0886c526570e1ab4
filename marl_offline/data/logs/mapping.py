"""The small YAML file that says what a user's columns or arrays mean."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, ValidationInfo, field_validator, model_validator

from marl_offline.data.figures import Rules
from marl_offline.data.spaces import ActionSpace, Array, Box, Discrete, MultiDiscrete
from marl_offline.data.text import listed, natural_order, visible
from marl_offline.errors import InputError, unknown
from marl_offline.files import PathLike
from marl_offline.settings import Count, NonNegative, Positive, Settings, merge, read_yaml

Columns = str | list[str] | None
REQUIRED = ("observations", "actions", "rewards")
LABEL_FIELDS = ("episode", "agent", "site")
SINGLE_FIELDS = (*LABEL_FIELDS, "step", "rewards", "terminated", "truncated", "present")
TABLE_FIELDS = (
    *SINGLE_FIELDS,
    *("observations", "actions", "legal", "state", "next_observations", "next_state"),
    "figures",
)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
SENTINEL = re.compile(r"-?9{3,}(\.9+)?|-?3276[78]|65535|-?2147483648|4294967296")  # usual codes
WHOLE_NUMBER = re.compile(r"([-+]?\d{1,30})([.,]0*)?")


class DeclaredActions(Settings):
    model_config = ConfigDict(allow_inf_nan=True, coerce_numbers_to_str=True)

    discrete: Count | list[Count] | None = None
    """The number of choices, or one number for each part of a MultiDiscrete action."""
    start: int = 0
    """The number of the first choice."""
    choices: list[str] | None = None
    """Instead of `discrete`: what a table calls each choice. They are numbered in this order."""
    low: float | list[float] | None = None
    """The lower bound of a continuous action, or one for each dimension."""
    high: float | list[float] | None = None
    """The upper bound, likewise."""

    @field_validator("discrete", "choices", mode="before")
    @classmethod
    def _names_in_their_place(cls, value: Any, info: ValidationInfo) -> Any:
        items = value if isinstance(value, list) else []
        if info.field_name == "discrete" and any(isinstance(item, str) for item in items):
            raise ValueError("list the names of actions as 'choices'")
        if info.field_name == "choices" and any(isinstance(item, bool) for item in items):
            raise ValueError("quote names such as 'on' and 'no', which YAML reads as flags")
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        kinds = bool(self.discrete) + bool(self.choices) + bool(bounds)
        if kinds != 1 or len(bounds) == 1 or (self.start and not self.discrete):
            raise ValueError("give either 'discrete', 'choices', or both 'low' and 'high'")
        if self.choices and len(set(map(choice_key, self.choices))) < len(self.choices):
            raise ValueError("a choice is there twice")
        return self

    def allows(self, value: float) -> bool:
        """Whether some part of an action may hold this number."""
        if self.low is not None and self.high is not None:
            return bool(np.min(self.low) <= value <= np.max(self.high))
        return self.start <= value < self.start + np.max(self.discrete or len(self.choices or ()))

    def space(self, columns: int, agent: str) -> ActionSpace:
        """The space, for actions that were logged with this many values."""
        if self.choices:
            return Discrete(n=len(self.choices))
        sizes = {len(v) for v in (self.discrete, self.low, self.high) if isinstance(v, list)}
        if isinstance(self.discrete, int):
            sizes = {1}
        if sizes - {columns} or not columns:
            raise InputError(
                f"The actions of {agent} have {columns} values, but action_space declares "
                f"{max(sizes - {columns}, default=1)}."
            )
        if isinstance(self.discrete, int):
            return Discrete(n=self.discrete, start=self.start)
        if self.discrete:
            return MultiDiscrete(counts=tuple(self.discrete), start=self.start, shape=(columns,))
        low, high = (np.full(columns, bound, float) for bound in (self.low, self.high))
        if not (low <= high).all():
            raise InputError(f"In the action_space of {agent}, 'low' should not exceed 'high'.")
        return Box(shape=(columns,), low=tuple(low.tolist()), high=tuple(high.tolist()))


class LogMapping(Settings):
    """A field that is left out is looked for under its own name. `null` turns it off."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    action_space: DeclaredActions | None = None
    action_spaces: dict[str, DeclaredActions] | None = None
    agents: Count | list[str] | None = None
    observation_shape: list[Count] | None = None
    shared_rewards: bool = False
    absent_rewards: Literal["mean", "zero"] = "mean"
    missing: list[str] | None = None
    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    period: Positive | None = None
    time_format: str | None = None
    episode_steps: Count | None = None
    longest_closure: NonNegative | None = None

    episode: str | None = "episode"
    site: str | None = "site"
    step: str = "step"
    agent: str | None = "agent"
    lengths: str | None = "lengths"
    observations: str | list[str] = "observations"
    actions: str | list[str] = "actions"
    rewards: str | None = "rewards"
    terminated: str | None = "terminated"
    truncated: str | None = "truncated"
    present: str | None = "present"
    legal: Columns = "legal"
    state: Columns = "state"
    next_observations: Columns = "next_observations"
    next_state: Columns = "next_state"
    figures: Rules | None = None

    @field_validator("missing", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, Mapping):
            raise ValueError("it should be one list for all columns, as in [-999]")
        return list(map(str, value if isinstance(value, list | tuple | np.ndarray) else [value]))

    @property
    def sentinels(self) -> tuple[float, ...]:
        """The numbers among `missing`."""
        numbers = {float(text) for text in self.missing or () if NUMBER.fullmatch(text)}
        return tuple(sorted(filter(np.isfinite, numbers)))

    @property
    def _declared(self) -> list[DeclaredActions]:
        return [own for own in (self.action_space, *(self.action_spaces or {}).values()) if own]

    @property
    def has_choices(self) -> bool:
        return any(own.choices for own in self._declared)

    @property
    def names_site(self) -> bool:
        """Whether the user named the column. One that is only called `site` may be anything."""
        return "site" in self.model_fields_set and self.site is not None

    def is_missing(self, values: Array, actions: bool = False) -> Array:
        """NaN, infinities and sentinels. A sentinel that is a valid action stays one."""
        if values.dtype.kind != "f" and not self.sentinels:  # spares a copy of many frames
            return np.broadcast_to(False, values.shape)
        missing = ~np.isfinite(values)
        for sentinel in self.sentinels:
            if not (actions and any(own.allows(sentinel) for own in self._declared)):
                with np.errstate(over="ignore"):  # the log may have passed through float32
                    missing |= (values == sentinel) | (values == np.float32(sentinel))
        return missing

    def uses(self, column: str) -> bool:
        names = (name for field in TABLE_FIELDS for name in self.names(field))
        return any(matching(name, [column]) for name in names)

    def names(self, field: str) -> list[str]:
        given = getattr(self, field)
        return [given] if isinstance(given, str) else list(given or ())

    def resolve(
        self, fields: Iterable[str], available: Sequence[str], what: str
    ) -> tuple[dict[str, list[int]], list[str]]:
        """Where each field is among `available`, and a note on what no field uses."""
        found: dict[str, list[int]] = {}
        owners: dict[int, str] = {}
        for field in sorted(fields, key=lambda field: field not in self.model_fields_set):
            chosen = field in self.model_fields_set
            for name in self.names(field):
                indices = matching(name, available)
                if not chosen:  # a default never takes what the user gave to another field
                    indices = [index for index in indices if index not in owners]
                if not indices and (chosen or field in REQUIRED):
                    hint = " For a log without them, set rewards: null." * (field == "rewards")
                    raise InputError(
                        f"It has no {what} '{name}', which the mapping's '{field}' needs. "
                        f"It has: {listed(list(available), 20)}.{hint}"
                    )
                if len({plain_name(available[index]) for index in indices}) < len(indices):
                    raise InputError(f"A {what} that matches '{name}' is there twice.")
                for index in indices:  # a figure may be another field's too
                    owner = field if field == "figures" else owners.setdefault(index, field)
                    if owner != field and "*" in "".join([name, *self.names(owner)]):
                        raise InputError(
                            f"The {what} '{available[index]}' matches both '{owner}' and "
                            f"'{field}'. List the names in full."
                        )
                    found.setdefault(field, []).append(index)
        used = {*owners, *found.get("figures", ())}
        unused = [name for i, name in enumerate(available) if i not in used and name.strip()]
        return found, [f"These {what}s are not used: {listed(unused)}."] * bool(unused)

    def actions_of(self, agents: Sequence[str]) -> list[DeclaredActions]:
        own = self.action_spaces or {}
        for name in own.keys() - set(agents):
            raise unknown("agent in action_spaces", name, agents)
        declared = [own.get(name, self.action_space) for name in agents]
        if None in declared:
            raise InputError(
                f"Declare the action_space of {agents[declared.index(None)]}, as {{discrete: 5}} "
                "or {low: -1, high: 1}, or name a table's actions, as {choices: [stop, go]}. It is "
                "never guessed from the values."
            )
        return [space for space in declared if space]

    def origin(self, source: str) -> dict[str, Any]:
        settings = self.model_dump(exclude_defaults=True, exclude={"action_space", "action_spaces"})
        return {"format": source, "mapping": settings}


def read_mapping(source: LogMapping | PathLike | Mapping[str, Any]) -> LogMapping:
    if isinstance(source, LogMapping):
        return source
    values = read_yaml(source) if isinstance(source, str | os.PathLike) else source
    if not values:
        raise InputError("The mapping is empty. It needs at least an action_space.")
    try:
        return LogMapping.parse(merge(values))
    except InputError as error:
        raise InputError(f"In the mapping: {error}") from None


def choice_key(name: str) -> str:
    """The same for `Go` and `go `, and for `5` and `5.0`."""
    text = unicodedata.normalize("NFKC", visible(name)).strip().casefold()
    return str(int(whole[1])) if (whole := WHOLE_NUMBER.fullmatch(text)) else text


@lru_cache(1 << 14)
def plain_name(name: str) -> str:
    """The same for a column's name in any case and spacing."""
    return re.sub(r"[\s_-]+", "_", visible(name).strip().casefold())


def matching(name: str, available: Sequence[str]) -> list[int]:
    """The places of a name, whatever its case and spacing. `*` matches anything, in order."""
    if "*" not in name and available.count(name) == 1:
        return [available.index(name)]
    pattern = re.sub(r"([\[?])", r"[\1]", plain_name(name))
    found = (i for i, own in enumerate(available) if fnmatchcase(plain_name(own), pattern))
    return sorted(found, key=lambda index: natural_order(plain_name(available[index])))
