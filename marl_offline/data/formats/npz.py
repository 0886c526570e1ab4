"""A user's own arrays in an `.npz` file."""

from pathlib import Path
from zipfile import ZipFile, is_zipfile

from marl_offline.data.dataset import Dataset
from marl_offline.data.formats import omar
from marl_offline.data.formats.npy import read_member
from marl_offline.data.logs.arrays import ARRAY_FIELDS, Reading, arrays_dataset
from marl_offline.data.logs.figures import named_figures
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.errors import InputError

NAME = "npz"


def recognises(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        names = archive.namelist()
    return omar.MARK not in names and all(n.endswith(".npy") and "/" not in n for n in names)


def read(path: Path, options: Reading, mapping: LogMapping, notes: list[str]) -> Dataset:
    with ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        found, unused = mapping.resolve((*ARRAY_FIELDS, "figures"), names, "array")
        found.pop("figures", None)
        for field, indices in found.items():
            if len(indices) > 1:
                raise InputError(f"'{field}' should name one array, but matches {len(indices)}.")
        arrays = {field: read_member(archive, names[index]) for field, (index,) in found.items()}
        figures = {
            name: (read_member(archive, names[index]), rule)
            for name, index, rule in named_figures(mapping, names)
        }
    origin = mapping.origin(NAME) | {"file": path.name}
    return arrays_dataset(arrays, figures, mapping, options, origin, notes + unused)
