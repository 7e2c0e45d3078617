"""A Gaussian mixture with scikit-learn's interface."""

import math
import warnings
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ascgpu.estimators import inputs
from ascgpu.solvers.gmm import Mixtures, fit_gmm

_MOST_WARM_UPS = 36  # iterations on samples


class GaussianMixture(DensityMixin, BaseEstimator):
    """Like `sklearn.mixture.GaussianMixture`, on `device`: "auto", "cpu", "cuda" or "cuda:N".

    Covariances are diagonal, which is not scikit-learn's default. Unless `means_init` is given,
    a large X spends up to 36 iterations, and at most half of `max_iter`, on samples.
    `weights_init` and `precisions_init` need `means_init`.

    Attributes: `weights_`, `means_`, `covariances_`, `precisions_`, `precisions_cholesky_`,
    `converged_`, `n_iter_` and `lower_bound_`.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "diag",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: inputs.RandomState = None,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.device = device

    def _start(self, data: np.ndarray, origin: np.ndarray) -> Mixtures | None:
        """What the user gave, with equal weights and the data's variances for the rest."""
        if self.means_init is None:
            if self.weights_init is not None or self.precisions_init is not None:
                raise ValueError("weights_init and precisions_init need means_init.")
            return None
        shape = self.n_components, data.shape[1]
        means = inputs.given("means_init", self.means_init, *shape) - origin
        weights = np.full(self.n_components, 1 / self.n_components)
        if self.weights_init is not None:
            weights = inputs.given("weights_init", self.weights_init, self.n_components)
        if self.precisions_init is None:
            precisions = np.ones(shape) / (data.var(0, dtype=np.float64) + self.reg_covar)
        else:
            precisions = inputs.given("precisions_init", self.precisions_init, *shape)
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5 or precisions.min() <= 0:
            raise ValueError("weights_init must be shares of 1, and precisions_init positive.")
        return Mixtures(*(torch.from_numpy(a)[None] for a in (weights, means, 1 / precisions)))

    @inputs.takes_tensors
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        inputs.require_choice("covariance_type", self.covariance_type, "diag")
        inputs.require_counts(
            n_components=self.n_components, max_iter=self.max_iter, n_init=self.n_init
        )
        inputs.require_positive(reg_covar=self.reg_covar)
        inputs.require_positive(tol=self.tol, or_zero=True)
        data = validate_data(self, X, dtype=inputs.FLOATS, ensure_min_samples=2)
        inputs.require_samples(data, "n_components", self.n_components)
        points, origin = inputs.centred(data)
        points, start = points.to(inputs.device_of(self.device)), self._start(data, origin)
        first_seed = inputs.seed_of(self.random_state)

        def fit_once(seed: int) -> tuple[Mixtures, np.ndarray]:
            mixture, history = fit_gmm(
                points,
                self.n_components,
                iterations=self.max_iter,
                tolerance=self.tol,
                regularisation=self.reg_covar,
                warm_up=min(0.5, _MOST_WARM_UPS / self.max_iter),
                seed=seed,
                start=start,
            )
            return mixture, history[history.isfinite()].cpu().numpy()

        seeds = range(first_seed, first_seed + (1 if start else self.n_init))
        mixture, likelihoods = max(map(fit_once, seeds), key=lambda fit: fit[1][-1])
        weights, means, variances = (
            part[0].double().cpu().numpy()
            for part in (mixture.weights, mixture.means, mixture.variances)
        )
        self.weights_, self.means_ = weights / weights.sum(), means + origin
        self.covariances_, self.precisions_ = variances, 1 / variances
        self.precisions_cholesky_ = np.sqrt(self.precisions_)
        self.n_iter_, self.lower_bound_ = len(likelihoods), float(likelihoods[-1])
        self.converged_ = bool((abs(np.diff(likelihoods[-2:])) < self.tol).any())
        if not self.converged_:
            message = f"EM did not converge in max_iter={self.max_iter}. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    @inputs.takes_tensors
    def _log_densities(self, X: ArrayLike) -> Tensor:
        """[N, n_components], weighted."""
        points, device = inputs.new_points(self, X), inputs.device_of(self.device)
        parameters = self.weights_, self.means_, self.covariances_
        mixture = Mixtures(*(torch.tensor(part, device=device)[None] for part in parameters))
        return mixture.log_densities(points)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Each row's log-likelihood: [N]."""
        return self._log_densities(X).logsumexp(1).cpu().numpy()

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The mean log-likelihood of a row."""
        return float(self.score_samples(X).mean())

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each component's responsibility for each row: [N, n_components]."""
        return self._log_densities(X).softmax(1).cpu().numpy()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's most probable component: [N]."""
        return self._log_densities(X).argmax(1).cpu().numpy()

    def fit_predict(self, X: ArrayLike, y: None = None) -> np.ndarray:
        return self.fit(X).predict(X)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Random points [n_samples, D], and their components."""
        check_is_fitted(self)
        inputs.require_counts(n_samples=n_samples)
        random = check_random_state(self.random_state)
        labels = np.arange(len(self.weights_)).repeat(random.multinomial(n_samples, self.weights_))
        return random.normal(self.means_[labels], np.sqrt(self.covariances_[labels])), labels

    def _free_parameters(self) -> int:
        return 2 * self.means_.size + len(self.weights_) - 1

    def bic(self, X: ArrayLike) -> float:
        """The Bayesian information criterion on X; lower is better."""
        likelihoods = self.score_samples(X)
        return float(self._free_parameters() * math.log(len(likelihoods)) - 2 * likelihoods.sum())

    def aic(self, X: ArrayLike) -> float:
        """Akaike's information criterion on X; lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self._free_parameters())
