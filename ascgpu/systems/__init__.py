"""The systems: each is the settings of a way to train a classifier."""

from ascgpu.systems.cnn import Cnn
from ascgpu.systems.detector import Detector
from ascgpu.systems.ensemble import Ensemble
from ascgpu.systems.fusion import Fusion
from ascgpu.systems.gmm import Gmm
from ascgpu.systems.hierarchy import Hierarchy
from ascgpu.systems.mlp import Mlp
from ascgpu.systems.network import Network
from ascgpu.systems.subclasses import Auto, Fixed, Manual
from ascgpu.systems.svm import Svm

__all__ = [
    "Auto",
    "Cnn",
    "Detector",
    "Ensemble",
    "Fixed",
    "Fusion",
    "Gmm",
    "Hierarchy",
    "Manual",
    "Mlp",
    "Network",
    "Svm",
]
