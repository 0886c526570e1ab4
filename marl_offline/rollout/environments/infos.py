"""The figures that an environment reports in its infos."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from marl_offline.data.figures import WELL_KNOWN, WON, figure_name
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError
from marl_offline.rollout.environments.adapters.base import Moment


def figures_in(moment: Moment, agents: list[str], asked: Iterable[str]) -> dict[str, Array]:
    """`[agent]` values by name, with NaN for an agent that reports none."""
    found: dict[str, Array] = {}
    wins = {} if math.isnan(moment.won) else {WON: moment.won}
    everyone = slice(None)
    own = enumerate(map(moment.infos.get, agents))
    infos: list[tuple[int | slice, Any]] = [(everyone, moment.info), *own, (everyone, wins)]
    for place, info in infos:
        for key, value, required in _entries(info, asked):
            values = found.get(figure_name(key), np.full(len(agents), np.nan))
            try:
                values[place] = np.squeeze(value)
            except TypeError, ValueError:
                if required:
                    raise InputError(
                        f"The environment's figure '{key}' should be a number, not {value!r:.60}."
                    ) from None
            else:
                found[figure_name(key)] = values
    return found


def _entries(info: Any, asked: Iterable[str]) -> Iterator[tuple[str, Any, bool]]:
    """Each key and value, and whether it has to be a number."""
    if not isinstance(info, Mapping) or not info:
        return
    yield from ((key, info[key], False) for key in WELL_KNOWN if key in info)
    yield from ((key, info[key], True) for key in asked if key in info)
    if isinstance(declared := info.get("figures"), Mapping):
        yield from ((str(key), value, False) for key, value in declared.items())
