"""Acoustic scene classification on CUDA or CPU. Importing this package does not import torch."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ascgpu.core.errors import UserError
from ascgpu.core.kinds import register

if TYPE_CHECKING:
    from ascgpu.classifier import Classifier

__version__ = "0.1.0"
__all__ = ["UserError", "load", "register"]


def load(path: str | Path, device: str = "auto") -> Classifier:
    """Open a `model.safetensors` written by `ascgpu.train`."""
    from ascgpu.classifier import Classifier

    return Classifier.load(path, device)
