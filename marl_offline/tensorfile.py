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


def _checksum(header: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def _layout(tensors: Tensors) -> str:
    """A checksum of the types and shapes, which say what the bytes mean."""
    forms = {name: [str(value.dtype), *value.shape] for name, value in tensors.items()}
    return _checksum(json.dumps(forms, sort_keys=True), {})


def write_tensors(
    path: Path, kind: str, version: int, header: Mapping[str, Any], tensors: Tensors
) -> None:
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    text = json.dumps(header)
    metadata = {"format": f"marl-offline {kind}", "version": str(version), "header": text}
    metadata |= {"sha256": _checksum(text, tensors), "layout": _layout(tensors)}
    with atomic(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Any], Tensors]:
    path.open("rb").close()  # safetensors would call an unreadable file missing
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"marl-offline {kind}":
                raise InputError(f"{path} is not a marl-offline {kind}.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is no {kind} file: {error}") from error
    if metadata.get("version") != str(version):
        raise InputError(
            f"{path} has {kind} format {metadata.get('version')}, and this release reads "
            f"format {version}. Upgrade marl-offline."
        )
    reshaped = "layout" in metadata and metadata["layout"] != _layout(tensors)
    if reshaped or metadata.get("sha256") != _checksum(metadata.get("header", ""), tensors):
        raise InputError(f"{path} is damaged: its content does not match its checksum.")
    return json.loads(metadata["header"]), tensors
