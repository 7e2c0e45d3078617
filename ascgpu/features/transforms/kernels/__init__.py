"""Triton twins of the steps that touch every sample."""

from importlib import import_module
from types import ModuleType

import torch

from ascgpu.solvers.kernels import can_fuse


def fused_kernels(device: torch.device) -> ModuleType | None:
    """The module `fused`, or None where its kernels cannot run."""
    return import_module(f"{__name__}.fused") if can_fuse(device) else None
