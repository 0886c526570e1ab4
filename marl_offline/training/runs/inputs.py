"""What a run starts from, which must be the same whenever it is continued."""

from dataclasses import dataclass
from typing import Any

from marl_offline.data.dataset import Dataset
from marl_offline.training.runs.folder import RunFolder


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
        hashes, data = self.hashes(), self.data
        if "identity" in header:
            same_content = header["fingerprint"] == hashes["fingerprint"]
            same_meaning = header["identity"] == hashes["identity"]
        else:  # format 1 hashed no spaces, and its tables paid absent agents nothing
            same_content = header["fingerprint"] == hashes["fingerprint"] or bool(
                data
                and header["fingerprint"]
                == self._of(data.changed(rewards=data.rewards * data.present + 0))
            )
            policy = folder.stored_policy()
            same_meaning = (
                not (data and policy) or "experience" in header or policy.team == data.team
            )
        if not same_content:
            return f"the content of {self.name} differs"
        return None if same_meaning else "the data's spaces, names or missing values differ"

    def _of(self, data: Dataset | None) -> str:
        return self.template.replace("{}", str(data and data.fingerprint))
