import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ascgpu
from ascgpu.estimators import SVC, AudioClassifier
from ascgpu.systems import Gmm
from tests.helpers import tone

X = np.stack([tone(300 + 900 * (n % 2), n)[:, 0] for n in range(12)])
Y, SITES = np.array([10, 9] * 6), np.arange(12) // 2


def test_it_predicts_what_the_library_does_from_paths(tones):
    paths = sorted(tones.rglob("*.wav"))
    labels = [path.parent.name for path in paths]
    with pytest.raises(NotFittedError):
        AudioClassifier().predict(paths)
    fitted = pickle.loads(
        pickle.dumps(AudioClassifier("svm").fit(np.array(paths)[:, None], labels))
    )
    expected = ascgpu.fit(ascgpu.read(tones), "svm").predict_each(paths)
    assert fitted.predict(paths).tolist() == labels
    np.testing.assert_allclose(
        fitted.predict_proba(paths).max(1), [p.probability for p in expected]
    )


def test_a_search_reaches_the_systems_settings():
    grid = {"system__components": [1, 2], "system__features__coefficients": [5]}
    search = GridSearchCV(AudioClassifier("gmm", rate=16000), grid, cv=GroupKFold(2))
    best = clone(search.fit(X, Y, groups=SITES).best_estimator_)
    assert (best.system.components, best.system.features.coefficients) == (1, 5)
    assert search.predict(X).tolist() == Y.tolist()
    with pytest.raises(ValueError, match="no setting 'component'"):
        best.set_params(system__component=3)


def test_it_is_a_pipelines_last_step_or_gives_it_vectors():
    audio = AudioClassifier(Gmm(components=1), rate=16000)
    for steps in (FunctionTransformer(np.negative), audio), (audio, SVC()):
        assert cross_val_score(make_pipeline(*steps), X, Y, cv=2).tolist() == [1, 1]


def estimator(**settings):
    return AudioClassifier(Gmm(components=1), rate=16000, **settings)


@pytest.mark.parametrize("state", [None, np.random.RandomState(1), np.int64(3)])
def test_its_classifier_has_the_real_names_with_any_random_state(state):
    fitted = estimator(random_state=state).fit(X, Y)
    assert fitted.classes_.tolist() == [9, 10]
    assert fitted.predict(X).tolist() == Y.tolist()
    assert fitted.classifier_.predict(X[0], 16000).label == "10"


def test_it_is_a_transformer_and_takes_silence():
    clips, audio = np.concatenate([0 * X[:1], X]), estimator().set_output(transform="default")
    vectors = audio.fit_transform(clips, [9, *Y])
    assert vectors.shape == (13, len(audio.get_feature_names_out()))
    assert vectors.any(1).tolist() == [False] + [True] * 12
    np.testing.assert_array_equal(audio.transform(clips[:1]), vectors[:1])
    assert audio.predict_proba(clips)[0].tolist() == [0.5, 0.5]
    assert audio.predict(clips)[1:].tolist() == Y.tolist()
    with pytest.raises(ValueError, match="not finite"):
        audio.fit(np.concatenate([np.nan * X[:1], X]), [9, *Y])


def test_a_search_passes_its_groups_on_to_fit():
    clips, labels = [tone(300 + 900 * (n % 2), n) for n in range(20)], [0, 1] * 10
    search = GridSearchCV(estimator(), {"system__components": [1]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(clips, labels, groups=[f"site {n // 2}" for n in range(20)])
    predictions = search.best_estimator_.classifier_.results.predictions
    assert {clip.group for clip in predictions} == {f"site {n}" for n in range(10)}
