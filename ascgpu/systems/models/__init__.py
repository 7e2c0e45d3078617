"""How each system is trained, and the model that results. The modules import torch on first use."""

from typing import TYPE_CHECKING

from ascgpu.core.lazy import submodules_on_demand

if TYPE_CHECKING:
    from ascgpu.systems.models import (
        background,
        ensemble,
        fitting,
        fusion,
        gmm,
        hierarchy,
        mlp,
        svm,
    )

__all__ = ["background", "ensemble", "fitting", "fusion", "gmm", "hierarchy", "mlp", "svm"]
__getattr__ = submodules_on_demand(__name__)
