"""`model.safetensors`: tensors, and in the metadata a version, a tree of kinds and a checksum."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from ascgpu.core import files
from ascgpu.core.errors import UserError
from ascgpu.core.plain import Packer, Unpacker, build, checksum, describe
from ascgpu.report.record import MODEL
from ascgpu.runtime.modes import in_default_modes

FORMAT_VERSION = 5


def _migrated(version: int, tree: dict[str, Any]) -> dict[str, Any]:
    if version < 4 and tree.get("kind") == "pretrained":
        return tree | {"kind": "former_pretrained"}
    if version < 5 and tree.get("kind") == "call_spectrum":
        return tree | {"window_hops": 2.1}
    return tree


@in_default_modes
def write(classifier: Any, path: Path) -> None:
    description = json.dumps(describe(classifier, packer := Packer()))
    tensors = packer.tensors
    metadata = {"format_version": str(FORMAT_VERSION), "ascgpu": description}
    metadata["checksum"] = checksum(description, tensors)
    files.write(path, safetensors.torch.save(tensors, metadata))


@in_default_modes
def read(path: Path, device: torch.device) -> Any:
    """From the file, or from a run's folder."""
    path = path / MODEL if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"There is no model at {path}. Training writes one unless final=false.")
    damaged = UserError(f"{path} is damaged or no ascgpu model. Copy it again, or retrain.")
    content = path.read_bytes()  # safetensors itself opens only paths that are UTF-8
    try:
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        metadata = header["__metadata__"]
        version, description = int(metadata["format_version"]), metadata["ascgpu"]
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise damaged from error
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade ascgpu."
        )
    # Version 1's checksum covers the tensors' bytes alone.
    if metadata.get("checksum") != checksum(description, tensors, with_layout=version > 1):
        raise damaged
    tree = json.loads(description, object_hook=partial(_migrated, version))
    return build(tree, Unpacker(tensors, device))
