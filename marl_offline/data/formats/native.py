"""Reads our own format, whose arrays stay on disk."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from marl_offline.data.dataset import Dataset
from marl_offline.data.formats.native_writer import (
    ANNOTATIONS,
    DTYPES,
    HEADER,
    SEAL,
    VERSION,
    seal_of,
)
from marl_offline.data.formats.npy import map_npy
from marl_offline.data.io.failures import parse_header
from marl_offline.data.io.limits import read_json
from marl_offline.data.team import Team
from marl_offline.data.validation import check_layout
from marl_offline.errors import InputError

NAME = "marl-offline"
OPTIONAL = ("legal", "state", *ANNOTATIONS)


class _Header(BaseModel):
    team_reward: str | None
    team: Team
    arrays: list[str]
    sentinels: tuple[float, ...] | None = None
    filled: list[str] = []
    figures: list[str] = []
    origin: dict[str, Any]
    notes: tuple[str, ...]


def recognises(path: Path) -> bool:
    return (path / HEADER).is_file()


def read(path: Path, time_limit: int | None) -> Dataset:
    header = read_json(path / HEADER)
    if header["version"] not in range(1, VERSION + 1):
        raise InputError(
            f"It has dataset format {header['version']}, and this release reads formats up to "
            f"{VERSION}. Upgrade marl-offline."
        )
    about = parse_header(_Header, header, HEADER)
    names = (name for name in DTYPES if name in about.arrays or name not in OPTIONAL)
    arrays = {name: map_npy(path / f"{name}.npy") for name in names}
    for name, array in arrays.items():
        if str(array.dtype) not in DTYPES[name]:
            raise InputError(f"'{name}' is {array.dtype}, but should be {DTYPES[name][0]}.")
    team, seal = about.team, seal_of(header, arrays)
    fills = dict(zip(about.filled, arrays.pop("fills", ()), strict=True))
    figures = dict(zip(about.figures, arrays.pop("figures", ()), strict=True))
    data = Dataset(
        team,
        **arrays,
        fills=fills,
        figures=figures,
        sentinels=about.sentinels,
        origin=about.origin,
        notes=about.notes,
        has_rewards=about.team_reward is not None,
    )
    check_layout(data)
    if (data.actions.dtype == np.float32) != (team.action_kind == "continuous"):
        raise InputError(f"'actions' is {data.actions.dtype}, but they are {team.action_kind}.")
    if header.get(SEAL, seal if header["version"] == 1 else None) != seal:
        raise InputError(
            f"The dataset was edited or is damaged: {HEADER} does not match its recorded hash."
        )
    return data
