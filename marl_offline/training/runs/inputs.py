"""What a run starts from, which must be the same whenever it is continued."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.data.logs.mapping import read_mapping
from marl_offline.errors import DataWarning, InputError
from marl_offline.files import expanded
from marl_offline.training.runs.folder import CHECKPOINT, RunFolder

MappingSource = Path | dict[str, Any] | None
OTHER_MEANING = "the data's spaces, names or missing values differ"


@dataclass(frozen=True)
class Inputs:
    data: Dataset | None
    template: str = "{}"  # holds the hashes of any other inputs, around the data's
    name: str = "the data"

    def hashes(self) -> dict[str, str | None]:
        """What a checkpoint records: the arrays' hash, and one that covers their meaning too."""
        identity = self.data.identity if self.data else None
        return {"fingerprint": self._of(self.data), "identity": identity}

    def change_since(
        self, header: dict[str, Any], folder: RunFolder, mapping: MappingSource
    ) -> str | None:
        """How these inputs differ from those of a checkpoint, if they do."""
        hashes, data, recorded = self.hashes(), self.data, header["fingerprint"]
        is_format_1 = "identity" not in header  # it hashed no spaces
        same_content = recorded == hashes["fingerprint"]
        if data and is_format_1 and not same_content:  # its tables paid absent agents nothing
            same_content = recorded == self._of(
                data.changed(rewards=data.rewards * data.present + 0)
            )
        if not same_content:
            return f"the content of {self.name} differs"
        if not is_format_1:
            return None if header["identity"] == hashes["identity"] else OTHER_MEANING
        if not data or "experience" in header:  # the spaces are the environment's
            return None
        return _change_of_spaces(data, header, folder, mapping)

    def _of(self, data: Dataset | None) -> str:
        return self.template.replace("{}", str(data and data.fingerprint))


def _change_of_spaces(
    data: Dataset, header: dict[str, Any], folder: RunFolder, mapping: MappingSource
) -> str | None:
    """As far as a run of format 1 can tell, whose checkpoint holds no spaces."""
    if policy := folder.stored_policy():
        return None if policy.team == data.team else OTHER_MEANING
    begun = header["settings"].get("mapping")
    if isinstance(begun, dict):
        same = mapping and read_mapping(mapping).model_dump() == read_mapping(begun).model_dump()
        return None if same else f"mapping was {begun!r}, and says something else now"
    lost = (
        f"The policy file in {folder.path} is lost, and a run of the first release records its "
        "spaces nowhere else."
    )
    file = begun if mapping is None else mapping
    if data.team.action_kind == "continuous" and _is_newer(file, folder.path / CHECKPOINT):
        raise InputError(
            f"{lost} {file} was written after the run, so its action bounds may be others. Restore "
            "the policy file, or start a new run. If you know the run's bounds, give the mapping's "
            "settings in place of its file, as in mapping='{action_space: {low: 0, high: 1}}'."
        )
    warnings.warn(
        f"{lost} It takes those of the data as it is now. If the action bounds or the agents' "
        "names were edited since, restore them and start a new run.",
        DataWarning,
        stacklevel=2,
    )
    return None


def _is_newer(file: object, checkpoint: Path) -> bool:
    if not (isinstance(file, str | Path) and expanded(file).is_file()):
        return False
    return expanded(file).stat().st_mtime > checkpoint.stat().st_mtime
