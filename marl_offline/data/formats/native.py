"""Reads our own format, whose arrays stay on disk."""

from pathlib import Path

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.formats.native_writer import DTYPES, HEADER, SEAL, VERSION, seal_of
from marl_offline.data.formats.npy import map_npy
from marl_offline.data.io.limits import read_json
from marl_offline.data.team import Team
from marl_offline.data.validation import check_layout
from marl_offline.errors import InputError

NAME = "marl-offline"


def recognises(path: Path) -> bool:
    return (path / HEADER).is_file()


def read(path: Path, time_limit: int | None) -> Dataset:
    header = read_json(path / HEADER)
    if header["version"] not in range(1, VERSION + 1):
        raise InputError(
            f"It has dataset format {header['version']}, and this release reads formats up to "
            f"{VERSION}. Upgrade marl-offline."
        )
    arrays = {name: map_npy(path / f"{name}.npy") for name in DTYPES if name in header["arrays"]}
    for name, array in arrays.items():
        if str(array.dtype) not in DTYPES[name]:
            raise InputError(f"'{name}' is {array.dtype}, but should be {DTYPES[name][0]}.")
    team = Team.model_validate(header["team"])
    seal, sentinels = seal_of(header, arrays), header.get("sentinels")
    fills = dict(zip(header.get("filled", ()), arrays.pop("fills", ()), strict=True))
    data = Dataset(
        team,
        **arrays,
        fills=fills,
        sentinels=None if sentinels is None else tuple(map(float, sentinels)),
        origin=dict(header["origin"]),
        notes=tuple(map(str, header["notes"])),
        has_rewards=header["team_reward"] is not None,
    )
    check_layout(data)
    if (data.actions.dtype == np.float32) != (team.action_kind == "continuous"):
        raise InputError(f"'actions' is {data.actions.dtype}, but they are {team.action_kind}.")
    if header.get(SEAL, seal if header["version"] == 1 else None) != seal:
        raise InputError(
            f"The dataset was edited or is damaged: {HEADER} does not match its recorded hash."
        )
    return data
