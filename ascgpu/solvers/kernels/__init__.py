"""The solvers' inner loops, as batched torch (`tiled`) and as Triton kernels (`fused`).

Each function of `fused` has a twin of the same name in `tiled`, and is documented there.
"""

import os
import shutil
import sysconfig
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch

_OLDEST_GPU = 8, 0  # the kernels multiply in TF32, which came with sm_80
FUSED_MULTIPLY_ADDS = {"enable_fp_fusion": True}  # Triton warns unless a launch says which it wants


@cache
def _triton_can_build() -> bool:
    """Triton compiles a small C extension on first use, so installing it is not enough."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    header = Path(sysconfig.get_path("include"), "Python.h")
    return find_spec("triton") is not None and any(map(shutil.which, compilers)) and header.exists()


def can_fuse(device: torch.device) -> bool:
    """Whether Triton kernels can run on `device`. Where they cannot, their torch twins do."""
    return (
        device.type == "cuda"
        and torch.version.hip is None  # ROCm calls itself cuda, but rejects tf32x3
        and _triton_can_build()
        and torch.cuda.get_device_capability(device) >= _OLDEST_GPU
    )


def passes(device: torch.device, dtype: torch.dtype = torch.float32) -> ModuleType:
    """The fastest passes that can compute in `dtype` on `device`."""
    fused = dtype == torch.float32 and can_fuse(device)
    return import_module(f"{__name__}.{'fused' if fused else 'tiled'}")


def checks_convergence(iteration: int, device: torch.device) -> bool:
    """Whether a loop asks after this iteration if it is done. On a GPU, asking stalls the queue."""
    return device.type == "cpu" or iteration % 8 == 7
