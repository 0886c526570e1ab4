"""Whether repeated work is the work that was begun: a collection, a run or a sweep's cell."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from marl_offline.errors import InputError

GROWING = "steps"  # a larger value continues the work
MOST_SHOWN = 5


class Change(NamedTuple):
    key: str
    was: Any
    now: Any

    def __str__(self) -> str:
        if self.key == GROWING:
            return f"{self.key} was {self.was} and is now {self.now}, but it cannot fall"
        return f"{self.key} was {self.was!r} and is now {self.now!r}"


def changes(
    begun: Mapping[str, Any], now: Mapping[str, Any], free: Container[str] = ()
) -> Iterator[Change]:
    """The entries of `now` that make it other work. One that `begun` lacks does, unless `free`."""
    for key, value in now.items():
        if key == GROWING and key in begun:
            changed = value < begun[key]
        else:
            changed = key not in free and (key not in begun or begun[key] != value)
        if changed:
            yield Change(key, begun.get(key), value)


def refuse_changes(work: str, differences: Iterable[Change | str | None], advice: str) -> None:
    if found := [str(difference) for difference in differences if difference]:
        raise InputError(f"{work} with other settings: {'; '.join(found[:MOST_SHOWN])}. {advice}")
