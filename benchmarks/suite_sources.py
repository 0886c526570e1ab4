"""Fetches the files that others published for the suite, and reads their contents.

Those of Overcooked and TSRL are pickles. They are not unpickled: their hashes are fixed, so the
values can be picked from known places among the texts and bytes that they spell out.
"""

import hashlib
import pickletools
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

from marl_offline.data.io.hosts import from_server
from marl_offline.errors import InputError
from marl_offline.files import atomic

GITHUB = "https://raw.githubusercontent.com"
TSRL = f"{GITHUB}/pcheng2/TSRL/d3b1fb6d9447ce7a2fbc9dda55c46807b3f313b5/utils/small_samples"
ODIS = f"{GITHUB}/LAMDA-RL/ODIS/5f943fa7f99febf174607ffcac4070fa26f475ad/dataset/cn-2"
OVERCOOKED = "overcooked_ai-1.1.0"
# Name: (where it is published, the start of its SHA-256)
FILES = {
    f"{OVERCOOKED}.tar.gz": (None, "478bf319274bdb6c5bede8048ee901d0"),  # pip fetches it
    "cn2-medium.h5": (
        f"{ODIS}/medium/qmix_2024-10-10_14-19-03/part_0.h5",
        "1376812ef6a32182a699fb2562d01616",
    ),
    "cn2-expert.h5": (
        f"{ODIS}/expert/qmix_2024-10-18_16-01-31/part_0.h5",
        "0add8655ea5f593c010acc2b978e03e1",
    ),
} | {
    f"{name}.npy": (f"{TSRL}/{name}-v2-ratio-{ratio}.npy", digest)
    for name, ratio, digest in (
        ("hopper-medium", 100, "963dceca5ca4f0ab220f00feaba75896"),
        ("hopper-medium-replay", 40, "38bab9d1b448392f070219703dd065c0"),
        ("hopper-medium-expert", 200, "15ad2f2fc26ff53ada0303e19543bdfb"),
        ("halfcheetah-medium", 100, "83aad89241af3f055a8f430bbb8d76ee"),
        ("halfcheetah-medium-replay", 20, "c6c8043b944f0c08e61377eb54f0f29e"),
        ("halfcheetah-medium-expert", 200, "ae12ea61616fd8f8f65b4e45884d8017"),
    )
}
NPY_HEADER = 128  # bytes
TEXT_COLUMNS = ("joint_action", "layout", "name", "next_state", "round", "state", "run")


def fetched(name: str, folder: Path) -> Path:
    """The file in the folder, downloaded unless it is there."""
    (url, digest), path = FILES[name], folder / name
    if url and not path.exists():
        with atomic(path) as scratch:
            from_server(url, scratch)
    elif not path.exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        if subprocess.run([*pip, OVERCOOKED.replace("-", "==")]).returncode or not path.exists():
            raise InputError(f"pip did not download {name}. Put a copy into {folder}.")
    if not hashlib.sha256(path.read_bytes()).hexdigest().startswith(digest):
        raise InputError(f"{path} is not the published file. Delete it, and try again.")
    return path


def literals(pickled: bytes) -> tuple[list[str], list[bytes]]:
    """The texts and the long runs of bytes in a pickle, in order."""
    texts, blocks, memo, last = [], [], [], None
    for code, value, _ in pickletools.genops(pickled):
        if code.name == "MEMOIZE":
            memo.append(last)
        elif code.name == "BINBYTES":
            blocks.append(value)
        if code.name.endswith("BINGET") and memo:
            value = memo[value]
        if code.name != "FRAME":
            last = value if isinstance(value, str) else None
        if isinstance(value, str):
            texts.append(value)
    return texts, blocks


def robot_arrays(path: Path) -> dict[str, np.ndarray]:
    """One of TSRL's samples, under D4RL's names."""
    *numbers, terminals = literals(path.read_bytes()[NPY_HEADER:])[1]
    seen, actions, following, rewards = (
        np.frombuffer(block, "<f4").reshape(len(terminals), -1) for block in numbers
    )
    return {
        "observations": seen,
        "actions": actions,
        "next_observations": following,
        "rewards": rewards[:, 0],
        "terminals": np.frombuffer(terminals, bool),
    }


def kitchen_steps(path: Path) -> list[dict]:
    """The rows of Overcooked's two tables, with the columns that `kitchen_data` reads."""
    steps = []
    with tarfile.open(path) as archive:
        for part in ("train", "test"):
            file = f"{OVERCOOKED}/src/overcooked_ai_py/data/human_data/clean_{part}_trials.pickle"
            steps += _table(archive.extractfile(file).read())
    return steps


def _table(pickled: bytes) -> list[dict]:
    texts, (index, _, floats, integers) = literals(pickled)
    rows = len(index) // 8
    step, _, reward, *_ = np.frombuffer(floats, "<f8").reshape(-1, rows)
    game = np.frombuffer(integers, "<i8").reshape(-1, rows)[2]
    first = next(place for place, text in enumerate(texts) if text.startswith("[["))
    words = np.array(texts[first:][: len(TEXT_COLUMNS) * rows], object).reshape(-1, rows)
    columns = dict(zip(TEXT_COLUMNS, words, strict=True), game=game, reward=reward)
    columns["step"] = step.astype(int)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
