"""Versioned, checksummed files of tensors with a JSON header. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from marl_offline.errors import InputError
from marl_offline.files import atomic

Tensors = dict[str, torch.Tensor]


def _checksum(version: int, header: str, tensors: Tensors) -> str:
    """From version 2 on, it covers the types and shapes, which say what the bytes mean."""
    digest = hashlib.sha256(header.encode())
    for name, value in sorted(tensors.items()):
        digest.update((f"{name}{value.dtype}{[*value.shape]}" if version > 1 else name).encode())
        digest.update(value.numpy().tobytes())
    return digest.hexdigest()


def write_tensors(
    path: Path, kind: str, version: int, header: Mapping[str, Any], tensors: Tensors
) -> None:
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    text = json.dumps(header)
    metadata = {"format": f"marl-offline {kind}", "version": str(version), "header": text}
    metadata |= {"sha256": _checksum(version, text, tensors)}
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Any], Tensors]:
    """The header and tensors of a file of any format up to `version`."""
    path.open("rb").close()  # safetensors would call an unreadable file missing
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"marl-offline {kind}":
                raise InputError(f"{path} is not a marl-offline {kind}.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is no {kind} file: {error}") from error
    if metadata.get("version") not in [str(known) for known in range(1, version + 1)]:
        raise InputError(
            f"{path} has {kind} format {metadata.get('version')}, and this release reads "
            f"up to format {version}. Upgrade marl-offline."
        )
    found = _checksum(int(metadata["version"]), metadata.get("header", ""), tensors)
    if metadata.get("sha256") != found:
        raise InputError(f"{path} is damaged: its content does not match its checksum.")
    return json.loads(metadata["header"]), tensors
