"""scikit-learn estimators on ascgpu's solvers. They take and give NumPy arrays."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "ascgpu.estimators needs scikit-learn: pip install scikit-learn", name="sklearn"
    )

from ascgpu.estimators.audio import AudioClassifier
from ascgpu.estimators.kmeans import KMeans
from ascgpu.estimators.mixture import GaussianMixture
from ascgpu.estimators.svc import SVC

__all__ = ["SVC", "AudioClassifier", "GaussianMixture", "KMeans"]
