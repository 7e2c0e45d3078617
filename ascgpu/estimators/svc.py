"""An RBF support vector classifier with scikit-learn's interface."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data
from torch import Tensor

from ascgpu.estimators import inputs
from ascgpu.solvers.svm import Machines, fit_svm, votes, wins


def _one_versus_rest(decision: Tensor) -> Tensor:
    """scikit-learn's: each class's wins, and its summed margins squeezed between ±1/3."""
    margins = decision.sum(-1)
    return wins(decision) + margins / (3 * (margins.abs() + 1))


def _one_versus_one(decision: Tensor) -> Tensor:
    first, second = torch.triu_indices(decision.shape[-2], decision.shape[-1], 1)
    return decision[..., first, second]


class SVC(ClassifierMixin, BaseEstimator):
    """Like `sklearn.svm.SVC` with the RBF kernel, on `device`: "auto", "cpu", "cuda" or "cuda:N".

    All pairs of classes are solved at once on one float32 Gram matrix, which takes 4·N² bytes and
    moves to disk beyond 1 GB. `max_iter=-1` allows 100 iterations for each point of the two
    largest classes, and at least 10,000. There is no `predict_proba`.

    Attributes: `classes_`, `class_weight_`, `support_`, `support_vectors_`, `n_support_`,
    `dual_coef_`, `intercept_`, `converged_`, and `n_iter_` (of the slowest pair, at most).
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        tol: float = 1e-3,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        device: str = "auto",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.tol = tol
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.device = device

    score = inputs.takes_tensors(ClassifierMixin.score)

    def _choose_gamma(self, data: np.ndarray) -> float:
        if not isinstance(self.gamma, str):
            inputs.require_positive(gamma=self.gamma)
            return float(self.gamma)
        inputs.require_choice("gamma", self.gamma, "scale", "auto")
        variance = float(data.var(dtype=np.float64)) if self.gamma == "scale" else 1
        return 1 / (data.shape[1] * variance) if variance else 1

    @inputs.takes_tensors
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        inputs.require_choice("kernel", self.kernel, "rbf")
        inputs.require_choice("decision_function_shape", self.decision_function_shape, "ovr", "ovo")
        inputs.require_positive(C=self.C, tol=self.tol)
        if self.max_iter != -1:
            inputs.require_counts(max_iter=self.max_iter)
        data, targets = validate_data(self, X, y, dtype=inputs.FLOATS)
        check_classification_targets(targets)
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("SVC needs two or more classes; got 1 class.")
        self.class_weight_ = compute_class_weight(
            self.class_weight, classes=self.classes_, y=targets
        )
        weights = self.class_weight_[labels]
        if sample_weight is not None:
            weights = weights * inputs.given("sample_weight", sample_weight, len(data))
        if weights.min() < 0 or not weights.any():
            raise ValueError("No weight may be negative, and they may not all be zero.")
        points, origin = inputs.centred(data)
        self._gamma = self._choose_gamma(data)
        machines = fit_svm(
            points.to(inputs.device_of(self.device)),
            labels,
            [self.C],
            [self._gamma],
            weights[None],
            tolerance=self.tol,
            iterations=None if self.max_iter == -1 else self.max_iter,
            warning=ConvergenceWarning,
        )
        self.converged_, self.n_iter_ = machines.converged, machines.iterations
        self._shift = machines.shift.cpu().numpy() + origin
        self._keep_support(machines, data, labels)
        return self

    def _keep_support(self, machines: Machines, data: np.ndarray, labels: np.ndarray) -> None:
        """Set the attributes in LIBSVM's layout, whose signs are reversed for two classes."""
        dual, bias = (part[0, 0, 0].double().cpu() for part in (machines.dual, machines.bias))
        used, classes = dual.any(1).numpy(), np.arange(len(self.classes_))
        self._dual, self._bias = dual.numpy()[used], bias.numpy()
        self.support_ = np.argsort(labels, kind="stable")[used].astype(np.int32)
        self.support_vectors_ = data[self.support_].astype(np.float64)
        of_support = labels[self.support_]
        self.n_support_ = np.bincount(of_support, minlength=len(classes)).astype(np.int32)
        sides, sign = np.sign(classes - of_support[:, None]), -1 if len(classes) == 2 else 1
        self.dual_coef_ = sign * (self._dual * sides)[sides != 0].reshape(-1, len(classes) - 1).T
        self.intercept_ = sign * _one_versus_one(bias).numpy()

    def _machines(self) -> Machines:
        """On the support vectors alone, in float64."""
        arrays = self.support_vectors_ - self._shift, self._shift, self._dual, self._bias
        device = inputs.device_of(self.device)
        points, shift, dual, bias = (torch.tensor(part, device=device) for part in arrays)
        sizes, grid = tuple(self.n_support_.tolist()), (None, None, None)
        return Machines(points, shift, sizes, (self._gamma,), dual[grid], bias[grid])

    @inputs.takes_tensors
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """[N] for two classes; otherwise [N, classes] for "ovr", or [N, pairs] for "ovo"."""
        points = inputs.new_points(self, X)
        binary = len(self.classes_) == 2
        pairwise = binary or self.decision_function_shape == "ovo"
        then = _one_versus_one if pairwise else _one_versus_rest
        values = self._machines().decision(points, then=then)[0, 0].cpu().numpy()
        return -values[:, 0] if binary else values

    @inputs.takes_tensors
    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class that wins most pairs: [N]."""
        points = inputs.new_points(self, X)
        return self.classes_[self._machines().decision(points, then=votes)[0, 0].cpu().numpy()]
