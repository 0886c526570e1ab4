"""A cell's identity: all that decides its result. A cell that was begun must keep it."""

from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.errors import InputError
from marl_offline.experiments.folder import BUILT_IN, CODE, CONTENT, MEANING, CellFolder
from marl_offline.policy import FILE_NAME
from marl_offline.training.config import Config
from marl_offline.training.runs.folder import AS_VERSION_1, FREE_SETTINGS, RunFolder
from marl_offline.training.runs.inputs import Inputs

Values = dict[str, Any]
FREE = {*FREE_SETTINGS, "estimate"}
EXPLAINED = {
    CODE: "the algorithm's code was edited",
    MEANING: "the data's spaces, names or missing values differ",
}


def continued_identity(now: Values, chosen: Values, folder: CellFolder) -> Values:
    """The identity to go on with. Refuses what would make a begun run another one.

    `chosen` holds the settings that are not at their defaults. Any other entry that the cell's
    record lacks came with a later release, and is no change.
    """
    record = folder.read()
    if record is None or not folder.run.exists() or is_false_start(now, folder):
        return now
    begun = record.identity
    identity = _known(now, begun, chosen)
    if BUILT_IN in begun:  # an upgrade does not stop a sweep, but its report tells
        identity[BUILT_IN] = begun[BUILT_IN]
    if identity.get(CONTENT) != begun.get(CONTENT):  # which changes this hash too
        identity.pop(MEANING, None)
    differences = [
        EXPLAINED.get(key) or _changed(key, begun.get(key), value)
        for key, value in identity.items()
        if (key, value) not in begun.items()
        and (key not in FREE or (key == "steps" and value < begun[key]))
    ]
    if differences:
        raise _refusal(differences, folder)
    return identity


def first_release_entries(config: Config, data: Dataset, folder: CellFolder) -> Values:
    """What a cell of the first release keeps: its defaults, and its hash of the same data.

    That hash left out the spaces and read some tables otherwise, so the cell's run decides.
    """
    record, run = folder.read(), RunFolder(folder.run)
    if record is None or MEANING in record.identity or not (checkpoint := run.read_checkpoint()):
        return {}
    header = checkpoint[0]
    now = config.values() | config.inherited(header)
    differences = [_changed(k, was, now[k]) for k, was in AS_VERSION_1.items() if now[k] != was]
    differences += filter(None, [Inputs(data).change_since(header, run)])
    if differences:
        raise _refusal(differences, folder)
    return config.inherited(header) | {CONTENT: record.identity.get(CONTENT)}


def is_false_start(now: Values, folder: CellFolder) -> bool:
    """Whether the cell stopped before it saved a policy, and its algorithm was mended since."""
    record = folder.read()
    edited = record is not None and record.identity.get(CODE) != now.get(CODE)
    return edited and folder.run.exists() and not (folder.run / FILE_NAME).exists()


def _changed(key: str, was: Any, now: Any) -> str:
    return f"{key} was {was!r} and is now {now!r}"


def _refusal(differences: list[str], folder: CellFolder) -> InputError:
    return InputError(
        f"It was begun with other settings: {'; '.join(differences[:5])}. Restore them, "
        f"choose another 'out', or delete {folder.path} to run this cell again."
    )


def _known(now: Values, begun: Values, chosen: Values) -> Values:
    """The entries that were recorded or are chosen, also within sections such as `subset`."""
    return {
        key: _known(value, begun[key], chosen.get(key, {}))
        if isinstance(value, dict) and isinstance(begun.get(key), dict)
        else value
        for key, value in now.items()
        if key in begun or key in chosen
    }
