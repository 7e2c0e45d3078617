"""Acoustic scene classification on CUDA or CPU.

    data = ascgpu.read("recordings")
    results = ascgpu.cross_validate(data)
    classifier = ascgpu.fit(data)

Importing this package does not import torch; the first call that needs it does.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ascgpu.core import __version__
from ascgpu.core.errors import UserError
from ascgpu.core.kinds import register

if TYPE_CHECKING:
    from ascgpu.classifier import Classifier
    from ascgpu.data.corpus import Corpus
    from ascgpu.evaluation.results import Results
    from ascgpu.feature_files import save_features
    from ascgpu.labelling.picking import suggest
    from ascgpu.labelling.search import search
    from ascgpu.prediction import Prediction
    from ascgpu.reading import find, read
    from ascgpu.run_folder import train_into
    from ascgpu.training import cross_validate, fit
    from ascgpu.zero_shot import from_names

__all__ = [
    "Classifier",
    "Corpus",
    "Prediction",
    "Results",
    "UserError",
    "__version__",
    "cross_validate",
    "find",
    "fit",
    "from_names",
    "load",
    "read",
    "register",
    "save_features",
    "search",
    "suggest",
    "train_into",
]
_HOMES = {
    "Classifier": "classifier",
    "Prediction": "prediction",
    "Corpus": "data.corpus",
    "Results": "evaluation.results",
    "read": "reading",
    "find": "reading",
    "save_features": "feature_files",
    "train_into": "run_folder",
    "cross_validate": "training",
    "fit": "training",
    "from_names": "zero_shot",
    "suggest": "labelling.picking",
    "search": "labelling.search",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ascgpu' has no attribute {name!r}")
    return getattr(import_module(f"ascgpu.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    *,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Classifier:
    """Open a saved classifier, or the one in a run's folder. Only `evaluate` uses the cache."""
    from ascgpu.classifier import Classifier
    from ascgpu.runtime.options import Runtime

    runtime = Runtime(device=str(device), cache_dir=os.fspath(cache_dir) if cache_dir else None)
    return Classifier.load(path, runtime)
