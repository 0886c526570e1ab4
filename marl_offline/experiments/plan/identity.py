"""A cell's identity: all that decides its result. A cell that was begun must keep it."""

from collections.abc import Iterable
from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.experiments.folder import BUILT_IN, CODE, CONTENT, MEANING, CellFolder
from marl_offline.policy import FILE_NAME
from marl_offline.resuming import Change, changes, refuse_changes
from marl_offline.training.config import Config
from marl_offline.training.runs.folder import AS_VERSION_1, FREE_SETTINGS, RunFolder
from marl_offline.training.runs.inputs import OTHER_MEANING, Inputs

Values = dict[str, Any]
EXPLAINED = {
    CODE: "the algorithm's code was edited",
    MEANING: OTHER_MEANING,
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
    if "estimate" in identity and "mapping" in begun.get("estimate", ()):  # of the first release
        identity["estimate"] = identity["estimate"] | {"mapping": begun["estimate"]["mapping"]}
    if identity.get(CONTENT) != begun.get(CONTENT):  # which changes this hash too
        identity.pop(MEANING, None)
    found = changes(begun, identity, {*FREE_SETTINGS, "estimate"})
    _refuse((EXPLAINED.get(change.key, change) for change in found), folder)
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
    older = changes(AS_VERSION_1, {key: now[key] for key in AS_VERSION_1})
    _refuse([*older, Inputs(data).change_since(header, run, config.run.mapping)], folder)
    return config.inherited(header) | {CONTENT: record.identity.get(CONTENT)}


def is_false_start(now: Values, folder: CellFolder) -> bool:
    """Whether the cell stopped before it saved a policy, and its algorithm was mended since."""
    record = folder.read()
    edited = record is not None and record.identity.get(CODE) != now.get(CODE)
    return edited and folder.run.exists() and not (folder.run / FILE_NAME).exists()


def _refuse(differences: Iterable[Change | str | None], folder: CellFolder) -> None:
    advice = f"Restore them, choose another 'out', or delete {folder.path} to run this cell again."
    refuse_changes("It was begun", differences, advice)


def _known(now: Values, begun: Values, chosen: Values) -> Values:
    """The entries that were recorded or are chosen, also within sections such as `subset`."""
    return {
        key: _known(value, begun[key], chosen.get(key, {}))
        if isinstance(value, dict) and isinstance(begun.get(key), dict)
        else value
        for key, value in now.items()
        if key in begun or key in chosen
    }
