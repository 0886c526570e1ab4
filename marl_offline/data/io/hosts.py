"""Single files from the Hugging Face Hub or a plain server.

huggingface_hub waits out rate limits and resumes broken transfers. Only the Hub gets a token.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils.tqdm import tqdm

from marl_offline.data.io.archives import require_disk
from marl_offline.errors import InputError

HASH_BY_DIGITS = {40: "sha1", 64: "sha256"}


def from_hub(repository: str, file: str, path: Path) -> None:
    endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None  # it may be set after import
    place: dict[str, Any] = {"repo_type": "dataset", "endpoint": endpoint}
    url = hf_hub_url(repository, file, **place)
    with _downloading(url, path), TemporaryDirectory(dir=path.parent) as scratch:
        stated = get_hf_file_metadata(url, retry_on_errors=True)
        require_disk(path.parent, stated.size or 0)
        Path(hf_hub_download(repository, file, local_dir=scratch, **place)).replace(path)
        _check_hash(path, stated.etag or "")


def from_server(url: str, path: Path) -> None:
    class Bar(tqdm):  # the first to learn the file's size
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            require_disk(path.parent, options["total"] or 0)

    with _downloading(url, path), path.open("wb") as file:
        if (parts := urlsplit(url)).scheme == "file":
            with Path(url2pathname(parts.path)).open("rb") as source:
                shutil.copyfileobj(source, file)
        else:
            http_get(url, file, tqdm_class=Bar)


@contextmanager
def _downloading(url: str, path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except Exception as error:  # the HTTP clients' errors share no other class
        raise InputError(f"Cannot download {url}: {' '.join(str(error).split())}") from error


def _check_hash(path: Path, tag: str) -> None:
    """The Hub tags a large file with its content's hash, and a small one with Git's.

    Over plain HTTP, huggingface_hub compares only the size.
    """
    if len(tag) not in HASH_BY_DIGITS:
        return
    for header in (b"", b"blob %d\0" % path.stat().st_size):
        digest = hashlib.new(HASH_BY_DIGITS[len(tag)], header)
        with path.open("rb") as file:
            if hashlib.file_digest(file, digest.copy).hexdigest() == tag:
                return
    raise InputError(f"What arrived does not match the host's hash, {tag}. Try again.")
