"""Between Minari's JSON descriptions of Gymnasium spaces and our own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from marl_offline.data.spaces import ActionSpace, Box, Composite, Discrete, MultiDiscrete, Space
from marl_offline.errors import InputError

Spec = dict[str, Any]
Keys = tuple[str | int, ...]  # the way to a part of a value; numbers index tuples


class StoredSpace(BaseModel):
    type: str
    dtype: str = Field("float32", pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")
    shape: tuple[int, ...] = ()
    n: int | list[int] = 0
    nvec: int | list[Any] = 0
    start: int | list[Any] = 0
    low: float | list[Any] = -np.inf
    high: float | list[Any] = np.inf
    subspaces: dict[str, StoredSpace] | list[StoredSpace] = []


def observation_space(spec: StoredSpace) -> Space:
    """Dict parts are sorted by name, as an environment's are."""
    if spec.type == "Box":
        real = "float32" if np.can_cast(spec.dtype, np.float32) else "float64"
        dtype: Any = "uint8" if spec.dtype == "uint8" else real
        return Box(shape=spec.shape, dtype=dtype)
    if spec.type == "MultiBinary":
        return Box(shape=tuple(np.ravel(spec.n).tolist()))
    if spec.type == "Dict" and isinstance(spec.subspaces, dict):
        parts = {key: observation_space(part) for key, part in sorted(spec.subspaces.items())}
        return Composite(kind="dict", parts=parts)
    if spec.type == "Tuple" and isinstance(spec.subspaces, list):
        parts = {str(i): observation_space(part) for i, part in enumerate(spec.subspaces)}
        return Composite(kind="tuple", parts=parts)
    return _choices(spec, "Observations")


def action_space(spec: StoredSpace) -> ActionSpace:
    if spec.type != "Box":
        return _choices(spec, "Actions")
    low, high = (tuple(np.ravel(bound).tolist()) for bound in (spec.low, spec.high))
    return Box(shape=spec.shape, low=low, high=high)


def _choices(spec: StoredSpace, what: str) -> Discrete | MultiDiscrete:
    if spec.type == "Discrete":
        return Discrete.model_validate({"n": spec.n, "start": spec.start})
    if spec.type != "MultiDiscrete":
        raise InputError(f"{what} of the kind {spec.type} are not supported.")
    counts, start = np.array(spec.nvec), np.ravel(spec.start)
    return MultiDiscrete(
        counts=tuple(counts.ravel().tolist()),
        start=tuple(start.tolist()) if start.any() else 0,
        shape=counts.shape,
    )


def describe(space: Space) -> Spec:
    if isinstance(space, Composite):
        parts = {key: describe(part) for key, part in space.parts.items()}
        subspaces = parts if space.kind == "dict" else list(parts.values())
        return {"type": space.kind.title(), "subspaces": subspaces}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "dtype": "int64", "start": space.start, "n": space.n}
    if isinstance(space, MultiDiscrete):
        counts = np.reshape(space.counts, space.shape)
        start = np.resize(space.start, counts.shape).tolist()
        return {"type": "MultiDiscrete", "dtype": "int64", "nvec": counts.tolist(), "start": start}
    least, most = (0, 255) if space.dtype == "uint8" else (-np.inf, np.inf)
    return {
        "type": "Box",
        "dtype": space.dtype,
        "shape": space.shape,
        "low": np.resize(space.low or least, space.shape).tolist(),
        "high": np.resize(space.high or most, space.shape).tolist(),
    }


def keyed_leaves(space: Space, keys: Keys) -> Iterator[tuple[Keys, ActionSpace]]:
    """Each simple part of a space, in the order of its flat columns."""
    if not isinstance(space, Composite):
        yield keys, space
        return
    for index, (name, part) in enumerate(space.parts.items()):
        yield from keyed_leaves(part, (*keys, index if space.kind == "tuple" else name))


def hdf5_key(episode: int, keys: Keys) -> str:
    names = (f"_index_{key}" if isinstance(key, int) else key for key in keys)
    return "/".join([f"episode_{episode}", *names])
