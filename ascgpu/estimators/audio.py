"""Any of ascgpu's systems as a scikit-learn classifier of recordings."""

from dataclasses import fields, is_dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

import ascgpu
from ascgpu.core.errors import Silent, UserError, bad_files, listing
from ascgpu.data.readers.lists import collected, require_list, texts_of
from ascgpu.estimators import inputs
from ascgpu.systems.base import System
from ascgpu.training import as_system


def _recordings(X: Any) -> list[Any]:
    """From a list, an array or a data frame. A single column holds a recording in each row."""
    rows = X.to_numpy() if hasattr(X, "to_numpy") else X
    is_column = isinstance(rows, np.ndarray) and rows.shape[1:] == (1,)
    return collected(rows[:, 0] if is_column else rows)


def _with_setting(settings: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    if not is_dataclass(settings) or name not in {field.name for field in fields(settings)}:
        raise UserError(f"{type(settings).__name__} has no setting {name!r}.")
    changed = _with_setting(getattr(settings, name), rest, value) if rest else value
    return replace(settings, **{name: changed})  # type: ignore[type-var]


class AudioClassifier(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator
):
    """X is a list or column of paths, or of arrays of samples at `rate`.

    A search reaches the system's settings as `system__components` or `system__features__bands`.
    The fitted `classifier_` is an `ascgpu.Classifier`, which can be saved and flags what it does
    not know. scikit-learn makes the outer folds, so give it `groups` and a `GroupKFold`.
    With its metadata routing enabled, it passes the groups on to `fit`.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        system: System | str | None = None,
        *,
        rate: int | None = None,
        random_state: inputs.RandomState = 0,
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

    @inputs.takes_tensors
    def fit(self, X: Any, y: ArrayLike, groups: Any = None) -> Self:
        """`groups` keep a recording's clips together in the folds that calibrate.

        Silent clips are left out.
        """
        require_list("y", y)
        check_classification_targets(labels := column_or_1d(y))
        classes, recordings = np.unique(labels), _recordings(X)
        names = texts_of("classes", classes, len(classes))
        if len(set(names)) < len(names):
            raise UserError(f"Some classes differ only in spaces: {listing(map(repr, classes))}.")
        data = ascgpu.read(recordings, labels, groups=groups, rate=self.rate, on_error="skip")
        state: Any = self.random_state
        seed = int(state) if isinstance(state, Integral) else inputs.seed_of(state)
        classifier = ascgpu.fit(
            data, self.system, seed=seed, device=self.device, cache_dir=self.cache_dir
        )
        assert classifier.results
        skipped = classifier.results.skipped
        if bad := {name: cause for name, cause in skipped.items() if cause != str(Silent())}:
            raise UserError(bad_files(bad))
        if silent := [name for name in names if name not in classifier.classes]:
            raise UserError(f"All clips of {listing(silent)} are silent.")
        self.classes_, self.classifier_ = classes, classifier
        self._columns = [*map(classifier.classes.index, names)]  # as text, 10 sorts before 9
        self._n_features_out = classifier.embed(
            recordings[:1], self.rate, allow_silence=True
        ).shape[1]
        return self

    score = inputs.takes_tensors(ClassifierMixin.score)

    def predict_proba(self, X: Any) -> np.ndarray:
        """[recordings, classes]. Silence has equal ones; what is unfamiliar keeps its own."""
        check_is_fitted(self)
        probabilities, _ = self.classifier_.assess(_recordings(X), self.rate, allow_silence=True)
        return probabilities[:, self._columns]

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def transform(self, X: Any) -> np.ndarray:
        """A vector for each recording, for a pipeline's next step. Silence has zeros."""
        check_is_fitted(self)
        return self.classifier_.embed(_recordings(X), self.rate, allow_silence=True)
