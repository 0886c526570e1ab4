"""The files of `improve`. Its header says which work the folder holds, and what was planned."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from marl_offline.errors import InputError
from marl_offline.files import PARTIAL, expanded, write_text
from marl_offline.improvement.planning import Plan
from marl_offline.locks import locked
from marl_offline.policy import FILE_NAME
from marl_offline.resuming import changes, refuse_changes

VERSION = 1
LOCK = ".improve.lock"


class ImproveFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = expanded(path).absolute()
        self.header, self.logs, self.sweep = path / "improve.json", path / "logs", path / "sweep"
        self.choice, self.result = path / "choice.json", path / "result.json"
        self.policy, self.page = path / FILE_NAME, path / "verdict.html"

    def refuse_other_files(self) -> None:
        if self.path.exists() and not self.header.exists() and not self._is_free():
            raise InputError(f"{self.path} is a file, or holds other files. Choose a new folder.")

    def _is_free(self) -> bool:
        files = self.path.iterdir() if self.path.is_dir() else [self.path]
        return all(file.name == LOCK or file.name.endswith(PARTIAL) for file in files)

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path / LOCK, f"Another process is working in {self.path}.")

    def begun_plan(self, identity: dict[str, Any]) -> Plan | None:
        """Refuses a folder that holds other work."""
        if (header := read(self.header)) is None:
            return None
        try:
            version, begun = header["version"], dict(header["identity"])
            plan = Plan.model_validate(header["plan"]) if version == VERSION else None
        except KeyError, TypeError, ValueError:
            raise InputError(f"{self.header} is damaged.") from None
        if plan is None:
            raise InputError(
                f"{self.header} has format {version}, and this release reads format {VERSION}."
            )
        refuse_changes(
            f"{self.path} holds an improvement",
            changes(begun, identity),
            "Repeat its settings and data to continue it, or choose another folder.",
        )
        return plan

    def begin(self, identity: dict[str, Any], plan: Plan) -> None:
        write(self.header, {"version": VERSION, "identity": identity, "plan": plan.model_dump()})


def read(path: Path) -> Any:
    """None if there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except RecursionError, ValueError:
        raise InputError(f"{path} is damaged.") from None


def write(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1))
