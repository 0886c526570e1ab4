"""Zip files, which may write only inside their folder and only what they can hold."""

import shutil
from pathlib import Path, PureWindowsPath
from zipfile import ZipFile

from marl_offline.data.io.limits import check_declared, size_text
from marl_offline.errors import InputError
from marl_offline.files import writing

MAX_MEMBERS = 1_000_000


def require_disk(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(f"It needs {size_text(size)}, and {folder} has {size_text(free)} free.")


def unpack(path: Path, folder: Path) -> None:
    """Extract into `folder`, after checking every member. Links come out as plain files."""
    folder.mkdir(exist_ok=True)
    with ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MAX_MEMBERS:
            raise InputError(f"The zip has over {MAX_MEMBERS:,} members.")
        for member in members:
            name = PureWindowsPath(member.filename)  # which splits at both kinds of slash
            if name.anchor or ".." in name.parts:
                raise InputError(f"The zip member {member.filename!r} escapes its folder.")
        size = sum(member.file_size for member in members)
        check_declared(size, path.stat().st_size)
        require_disk(folder, size)
        with writing(folder):
            archive.extractall(folder)
