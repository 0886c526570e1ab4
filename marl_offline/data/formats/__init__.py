"""Dataset files, recognised by their content."""

from pathlib import Path
from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.data.endings import apply_time_limit
from marl_offline.data.formats import native, pymarl
from marl_offline.errors import InputError
from marl_offline.files import PathLike
from marl_offline.settings import Count, Settings

FORMATS = (native, pymarl)


class LoadOptions(Settings):
    time_limit: Count | None = None
    """Episodes of this many steps are time-outs, whatever the file's flags say."""


def load_dataset(source: Dataset | PathLike, **options: Any) -> Dataset:
    """Open a dataset in any known format."""
    time_limit = LoadOptions.parse(options).time_limit
    if isinstance(source, Dataset):
        return apply_time_limit(source, time_limit) if time_limit else source
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"There is no dataset at {path}.")
    try:
        for layout in FORMATS:
            if layout.recognises(path):
                return layout.read(path, time_limit)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}, which may be damaged or cut short: {error}"
        ) from error
    known = ", ".join(layout.NAME for layout in FORMATS)
    raise InputError(f"{path} is not in a known dataset format ({known}).")
