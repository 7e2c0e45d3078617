"""The three passes over frames, as tiled torch (`tiled`) and as Triton kernels (`fused`).

Both modules offer `gmm_statistics`, `gmm_scores` and `kmeans_step`, documented in `tiled`.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

IMPOSSIBLE = -1e30  # the log-weight of an unused component; -inf would make NaN of a difference


def passes(device: torch.device) -> ModuleType:
    fused = device.type == "cuda" and find_spec("triton") is not None
    return import_module(f"{__name__}.{'fused' if fused else 'tiled'}")


def looks_at(iteration: int, device: torch.device) -> bool:
    """Whether a loop asks after this iteration if it is done. On a GPU, asking stalls the queue."""
    return device.type == "cpu" or iteration % 8 == 7
