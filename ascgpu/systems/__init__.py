"""The systems' settings, which load without torch. `models` has their training."""

from ascgpu.systems.ensemble import Ensemble
from ascgpu.systems.fusion import Fusion
from ascgpu.systems.gmm import Gmm
from ascgpu.systems.hierarchy import Hierarchy
from ascgpu.systems.mlp import Mlp
from ascgpu.systems.subclasses import Auto, Fixed, Manual
from ascgpu.systems.svm import Svm

__all__ = ["Auto", "Ensemble", "Fixed", "Fusion", "Gmm", "Hierarchy", "Manual", "Mlp", "Svm"]
