"""What a run starts from, which must be the same whenever it is continued."""

import warnings
from dataclasses import dataclass
from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.errors import DataWarning
from marl_offline.training.runs.folder import RunFolder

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

    def change_since(self, header: dict[str, Any], folder: RunFolder) -> str | None:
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
        if is_format_1:
            same = not data or "experience" in header or _has_same_spaces(data, header, folder)
        else:
            same = header["identity"] == hashes["identity"]
        return None if same else OTHER_MEANING

    def _of(self, data: Dataset | None) -> str:
        return self.template.replace("{}", str(data and data.fingerprint))


def _has_same_spaces(data: Dataset, header: dict[str, Any], folder: RunFolder) -> bool:
    """As far as a run of format 1 can tell, whose checkpoint holds no spaces."""
    if policy := folder.stored_policy():
        return policy.team == data.team
    if isinstance(header["settings"].get("mapping"), dict):  # compared with the other settings
        return True
    warnings.warn(
        f"The policy file in {folder.path} is lost, and a run of the first release records its "
        "spaces nowhere else. It takes those of the data as it is now. If the action bounds or "
        "the agents' names were edited since, restore them and start a new run.",
        DataWarning,
        stacklevel=2,
    )
    return True
