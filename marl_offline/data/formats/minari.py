"""Minari datasets in HDF5, Arrow or Parquet: T + 1 observations for each episode."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Json

from marl_offline.data.building.endings import as_flags
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.figures import WELL_KNOWN, figure_rows, stored_figures
from marl_offline.data.formats import minari_spaces
from marl_offline.data.formats.hdf5 import Hdf5, has_keys, open_hdf5
from marl_offline.data.formats.minari_spaces import Keys, StoredSpace, hdf5_key, keyed_leaves
from marl_offline.data.io.failures import parse_header
from marl_offline.data.io.limits import (
    allocate,
    array_bytes,
    check_declared,
    read_json,
    stored_bytes,
)
from marl_offline.data.spaces import ActionSpace, Array, Box, Composite, Discrete, Space
from marl_offline.data.team import Team
from marl_offline.data.values import MASK_KEY, WRAPPED_KEY
from marl_offline.errors import InputError, require

NAME = "Minari"
HEADER = "metadata.json"
MAIN_FILE = "main_data.hdf5"
ORIGIN_KEYS = ("dataset_id", "algorithm_name", "ref_min_score", "ref_max_score")
Episode = Callable[[Keys], Any]  # the array under some keys, or None


class _Task(BaseModel):
    id: str  # only its name: nothing that a file mentions is imported


class Metadata(BaseModel, extra="allow"):
    observation_space: Json[StoredSpace]
    action_space: Json[StoredSpace]
    total_episodes: int
    total_steps: int
    data_format: str = "hdf5"
    env_spec: Json[_Task | None] | Literal[""] | None = None


def recognises(path: Path) -> bool:
    if path.is_file():
        return has_keys(path, "episode_0")
    return (path / MAIN_FILE).is_file() or any(path.glob("0/part-0.*"))


def read(path: Path, time_limit: int | None, clip_actions: bool = True) -> Dataset:
    """Minari logs actions as they were given, before the environment clipped them."""
    folder, main = (path.parent, path) if path.is_file() else (path, path / MAIN_FILE)
    metadata = _metadata(folder, main)
    space, keys, mask_keys = _observed(metadata.observation_space)
    action = minari_spaces.action_space(metadata.action_space)
    team = Team.unnamed([(space, action)])
    episodes, steps = metadata.total_episodes, metadata.total_steps
    shape = (steps + episodes, 1, team.observation_width)
    stored = stored_bytes(path)
    check_declared(array_bytes(shape, team.observation_dtype), stored)
    rows: dict[str, Any] = {
        "observations": allocate(shape, team.observation_dtype),
        "actions": allocate((*shape[:2], team.action_columns), np.float32),
        "rewards": allocate(shape[:2], np.float32),
        "terminals": allocate(shape[:2], bool),
    }
    kind = metadata.data_format
    source = _hdf5_episodes(main) if kind == "hdf5" else _arrow_episodes(folder, kind, shape[0])
    first, lengths, endings = 0, [], []
    infos: dict[str, list[Array]] = {}
    with closing(source), np.errstate(over="ignore"):  # type: ignore[type-var]
        for index, episode in zip(range(episodes), source, strict=False):
            found, ending = _episode_rows(episode, index, space, keys, action)
            size = len(found["observations"])
            if first + size > shape[0]:
                raise InputError(f"It has more than the {steps} steps that its metadata declares.")
            if isinstance(action, Discrete) and (mask := episode(mask_keys)) is not None:
                found["legal"] = mask
                if "legal" not in rows:
                    check_declared(shape[0] * action.n, stored)
                    rows["legal"] = allocate((*shape[:2], action.n), bool)
            for name, values in found.items():
                rows[name][first : first + len(values), 0] = values
            for key, values in _reported(episode, list(infos) if index else WELL_KNOWN):
                infos.setdefault(key, []).append(values)
            first += size
            lengths.append(size - 1)
            endings.append(ending)
    if first != shape[0]:
        raise InputError(f"It has fewer than the {steps} steps that its metadata declares.")
    figures = stored_figures({k: np.concatenate(v) for k, v in infos.items()}.get, steps, 1)
    origin = {"format": NAME} | metadata.model_dump(include=set(ORIGIN_KEYS))
    if metadata.env_spec:
        origin["env_id"] = metadata.env_spec.id
    return build_dataset(
        team,
        lengths=np.array(lengths),
        endings=np.array(endings),
        **rows,
        figures=figure_rows(figures, np.array(lengths)),
        origin=origin,
        clip_actions=clip_actions,
    )


def _metadata(folder: Path, main: Path) -> Metadata:
    metadata = {}
    if (folder / HEADER).is_file():
        metadata = read_json(folder / HEADER)
    elif main.is_file():  # releases before 0.5
        with open_hdf5(main) as file:
            metadata = file.attributes()
    needed = ("observation_space", "action_space", "total_episodes", "total_steps")
    if missing := [key for key in needed if key not in metadata]:
        raise InputError(f"This Minari dataset's {HEADER} is missing, or lacks {missing}.")
    return parse_header(Metadata, metadata, HEADER)


def _observed(spec: StoredSpace) -> tuple[Space, Keys, Keys]:
    """What a policy sees, where that is stored, and where action masks may be."""
    space = minari_spaces.observation_space(spec)
    if not isinstance(space, Composite):
        return space, ("observations",), ("infos", MASK_KEY)
    mask_keys = ("observations" if MASK_KEY in space.parts else "infos", MASK_KEY)
    parts = {key: part for key, part in space.parts.items() if key != MASK_KEY}
    if list(parts) == [WRAPPED_KEY]:
        return parts[WRAPPED_KEY], ("observations", WRAPPED_KEY), mask_keys
    return Composite(kind=space.kind, parts=parts), ("observations",), mask_keys


def _episode_rows(
    episode: Episode, index: int, space: Space, keys: Keys, action: ActionSpace
) -> tuple[dict[str, Array], Ending]:
    def column(keys: Keys, length: int | None = None) -> Array:
        values, name = episode(keys), "/".join(map(str, keys))
        if values is None or not len(values):
            raise InputError(f"Episode {index} has no '{name}'.")
        if length is not None and len(values) != length:
            raise InputError(f"Episode {index} has {len(values)} of '{name}', not {length}.")
        return values

    rewards = column(("rewards",)).ravel()
    steps = len(rewards)
    terminal, timeout = (
        as_flags(column((name,), steps).ravel(), name) for name in ("terminations", "truncations")
    )
    parts = [_flat(leaf, column(own, steps + 1)) for own, leaf in keyed_leaves(space, keys)]
    found = {
        "observations": np.hstack(parts),
        "actions": column(("actions",), steps).reshape(steps, -1)
        - np.array(getattr(action, "start", 0)),
        "rewards": rewards,
        "terminals": terminal,
    }
    if found["actions"].shape[1] != (
        action.width if isinstance(action, Box) else len(action.counts)
    ):
        raise InputError(f"The actions of episode {index} do not fit {action}.")
    return found, Ending.TERMINAL if terminal[-1] else Ending.TIMEOUT if timeout[-1] else Ending.CUT


def _reported(episode: Episode, keys: Iterable[str]) -> Iterator[tuple[str, Array]]:
    """What the infos hold for each step, leaving out the one from the reset."""
    for key in keys:
        with suppress(InputError):
            if (values := episode(("infos", key))) is not None:
                yield key, values[1:].ravel()


def _flat(space: ActionSpace, values: Array) -> Array:
    image = isinstance(space, Box) and space.dtype == "uint8" and len(space.shape) > 1
    # Frames that all compress to one size are stored as a plain table of bytes.
    if image and (values.dtype == object or values[0].size != space.width):
        values = np.stack([_decoded(bytes(frame), space.width) for frame in values])
    return space.flatten(values)


def _decoded(jpeg: bytes, width: int) -> Array:
    with require("PIL.Image", "gif").open(io.BytesIO(jpeg), formats=["JPEG"]) as image:
        if image.width * image.height * len(image.getbands()) != width:
            raise InputError(f"A frame of {image.size} pixels does not fit the declared space.")
        return np.asarray(image)


def _hdf5_episodes(path: Path) -> Iterator[Episode]:
    def values(file: Hdf5, index: int, keys: Keys) -> Array | None:
        key = hdf5_key(index, keys)
        return file.read(key) if key in file else None

    with open_hdf5(path) as file:
        for index in count():
            yield partial(values, file, index)


def _arrow_episodes(folder: Path, kind: str, most_rows: int) -> Iterator[Episode]:
    if kind not in ("arrow", "parquet"):
        raise InputError(f"Minari's storage '{kind}' is not supported.")
    for index in count():
        path = folder / str(index) / f"part-0.{kind}"
        if not path.is_file():
            raise InputError(f"Episode {index} is missing: there is no {path}.")
        file = require("pyarrow.dataset", "tables").dataset(path, format=kind)
        if file.count_rows() > most_rows:
            raise InputError(f"Episode {index} has more steps than the metadata declares.")
        yield partial(_arrow_values, file.to_table(use_threads=False).to_struct_array())


def _arrow_values(table: Any, keys: Keys) -> Array | None:
    values = table.combine_chunks()
    for key in map(str, keys):
        if not hasattr(values.type, "get_field_index") or values.type.get_field_index(key) < 0:
            return None
        values = values.field(key)
    if keys[0] not in ("observations", "infos"):
        values = values[:-1]  # padding beside the final observation
    if hasattr(values.type, "list_size"):
        return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), -1)
    return values.to_numpy(zero_copy_only=False)
