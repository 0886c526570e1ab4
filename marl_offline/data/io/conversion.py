"""`convert`: any dataset to our own format, or one agent's to Minari."""

from typing import Any, Literal, Unpack

from marl_offline.data.dataset import DataSource
from marl_offline.data.formats import minari_writer
from marl_offline.data.io.loading import LoadOptions, load_dataset
from marl_offline.files import PathLike, free_path
from marl_offline.keywords import ConvertKeywords
from marl_offline.settings import merge


class ConvertOptions(LoadOptions):
    format: Literal["marl-offline", "minari"] = "marl-offline"
    """The format to write."""


def convert(data: DataSource, out: PathLike, **options: Unpack[ConvertKeywords]) -> dict[str, Any]:
    """Write whatever `load_dataset` opens to the free path `out`, and say what was written."""
    loading = dict(ConvertOptions.parse(merge(options), also_known=["out"]))
    target, path = loading.pop("format"), free_path(out)
    data = load_dataset(data, **loading)
    episodes, steps, warnings = data.episodes, data.steps, data.check()
    if target == "minari":
        episodes, steps, losses = minari_writer.write(data, path)
        warnings += losses
    else:
        data.save(path)
    written = {"episodes": episodes, "steps": steps, "format": target, "out": str(out)}
    return written | {"warnings": warnings}
