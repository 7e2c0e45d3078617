"""The arithmetic of the features, on ragged batches. Its modules import torch on first use."""

from typing import TYPE_CHECKING

from ascgpu.core.lazy import submodules_on_demand

if TYPE_CHECKING:
    from ascgpu.features.transforms import (
        augmentation,
        checkpoints,
        constant_q,
        embedding,
        filters,
        networks,
        short_term,
        spectrum,
        views,
    )

__all__ = [
    "augmentation",
    "checkpoints",
    "constant_q",
    "embedding",
    "filters",
    "networks",
    "short_term",
    "spectrum",
    "views",
]
__getattr__ = submodules_on_demand(__name__)
