"""k-means with scikit-learn's interface."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data
from torch import Tensor

from ascgpu.estimators import inputs
from ascgpu.solvers.densities import FLOAT32_REACH
from ascgpu.solvers.kmeans import kmeans, nearest
from ascgpu.solvers.linear import squared_distances


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Like `sklearn.cluster.KMeans`, on `device`: "auto", "cpu", "cuda" or "cuda:N".

    The `n_init` restarts compete on a sample of a large X, and the best is finished on all of it.
    `tol` is the share of the total sum of squares that a step must gain. `init` is "k-means++" or
    the centres to start from. There are no sample weights.

    Attributes: `cluster_centers_`, `labels_`, `inertia_`, and `n_iter_` (the steps on all of X).
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: inputs.RandomState = None,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    @inputs.takes_tensors
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        restarts: Any = 1 if self.n_init == "auto" else self.n_init
        inputs.require_counts(n_clusters=self.n_clusters, n_init=restarts, max_iter=self.max_iter)
        inputs.require_positive(tol=self.tol, or_zero=True)
        data = validate_data(self, X, dtype=inputs.FLOATS)
        inputs.require_samples(data, "n_clusters", self.n_clusters)
        points, origin = inputs.centred(data)
        start = None
        if isinstance(self.init, str):
            inputs.require_choice("init", self.init, "k-means++")
        else:
            centres = inputs.given("init", self.init, self.n_clusters, data.shape[1])
            start = torch.from_numpy(centres - origin)[None, None]
        clustering = kmeans(
            points.to(inputs.device_of(self.device)),
            self.n_clusters,
            restarts=restarts,
            iterations=self.max_iter,
            tolerance=self.tol,
            seed=inputs.seed_of(self.random_state),
            start=start,
        )
        self.cluster_centers_ = (clustering.centres[0, 0].cpu().numpy() + origin).astype(data.dtype)
        self.n_iter_, self._n_features_out = int(clustering.steps), self.n_clusters
        # Float32 finds the nearest centre several times as fast, unless the clusters are too tight.
        spread = self.cluster_centers_.astype(np.float64).var(0).sum()
        self._float32_will_do = spread * len(data) <= FLOAT32_REACH * float(clustering.inertia)
        self.labels_, self.inertia_ = self._assign(inputs.as_tensor(data))
        if (filled := np.count_nonzero(np.bincount(self.labels_))) < self.n_clusters:
            message = (
                f"Only {filled} of n_clusters={self.n_clusters} have points: X has duplicates."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _centres(self) -> Tensor:
        return torch.tensor(self.cluster_centers_, dtype=torch.float64).to(
            inputs.device_of(self.device)
        )

    def _assign(self, points: Tensor) -> tuple[np.ndarray, float]:
        centres = self._centres().to(points.dtype if self._float32_will_do else torch.float64)
        labels, squares = (part.cpu().numpy() for part in nearest(points, centres))
        return labels.astype(np.int32), float(squares.sum(dtype=np.float64))

    @inputs.takes_tensors
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's nearest centre: [N]."""
        return self._assign(inputs.new_points(self, X))[0]

    @inputs.takes_tensors
    def score(self, X: ArrayLike, y: None = None) -> float:
        """Minus the inertia of X."""
        return -self._assign(inputs.new_points(self, X))[1]

    @inputs.takes_tensors
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Distances to the centres: [N, n_clusters]."""
        points, centres = inputs.new_points(self, X), self._centres()
        shift = centres.mean(0)
        squares = squared_distances(points.to(shift.device) - shift, centres - shift)
        return squares.sqrt_().to(points).numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
