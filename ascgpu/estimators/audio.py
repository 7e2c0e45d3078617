"""Any of ascgpu's systems as a scikit-learn classifier of recordings."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

import ascgpu
from ascgpu.core.errors import UserError
from ascgpu.library.training import as_system
from ascgpu.systems.base import System


def _recordings(X: Any) -> list[Any]:
    """From a list, an array or a data frame. A single column holds a recording in each row."""
    rows = X.to_numpy() if hasattr(X, "to_numpy") else X
    is_column = isinstance(rows, np.ndarray) and rows.shape[1:] == (1,)
    return list(rows[:, 0] if is_column else rows)


def _with_setting(settings: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    if not is_dataclass(settings) or name not in {field.name for field in fields(settings)}:
        raise UserError(f"{type(settings).__name__} has no setting {name!r}.")
    changed = _with_setting(getattr(settings, name), rest, value) if rest else value
    return replace(settings, **{name: changed})  # type: ignore[type-var]


class AudioClassifier(ClassifierMixin, BaseEstimator):
    """X is a list or column of paths, or of arrays of samples at `rate`.

    A search reaches the system's settings as `system__components` or `system__features__bands`.
    The fitted `classifier_` is an `ascgpu.Classifier`, which can be saved and flags what it does
    not know. scikit-learn makes the outer folds, so give it `groups` and a `GroupKFold`.
    """

    def __init__(
        self,
        system: System | str | None = None,
        *,
        rate: int | None = None,
        random_state: int = 0,
        device: str = "auto",
        cache_dir: str | None = None,
    ) -> None:
        self.system = system
        self.rate = rate
        self.random_state = random_state
        self.device = device
        self.cache_dir = cache_dir

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def set_params(self, **params: Any) -> Self:
        nested = {key: params.pop(key) for key in list(params) if key.startswith("system__")}
        super().set_params(**params)
        for key, value in nested.items():
            self.system = _with_setting(as_system(self.system), key.split("__")[1:], value)
        return self

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` keep a recording's clips together in the folds that calibrate."""
        check_classification_targets(labels := column_or_1d(y))
        self.classes_, places = np.unique(labels, return_inverse=True)
        names = [f"{place:04}" for place in places]  # which sort as the classes do
        sites = None if groups is None else np.asarray(groups).tolist()
        data = ascgpu.read(_recordings(X), names, groups=sites, rate=self.rate)
        self.classifier_ = ascgpu.fit(
            data, self.system, seed=self.random_state, device=self.device, cache_dir=self.cache_dir
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[recordings, classes]. An unfamiliar recording keeps its probabilities here."""
        check_is_fitted(self)
        return self.classifier_.assess(_recordings(X), self.rate)[0]

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def transform(self, X: Any) -> np.ndarray:
        """A vector for each recording, for a pipeline's next step."""
        check_is_fitted(self)
        return self.classifier_.embed(_recordings(X), self.rate)
