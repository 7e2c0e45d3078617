import sys
from importlib import import_module

import numpy as np
import pytest
from sklearn import cluster, mixture, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from ascgpu.estimators import SVC, GaussianMixture, KMeans

EXCEPTIONS = {
    GaussianMixture: {},
    KMeans: {},
    SVC: {
        "check_sample_weight_equivalence_on_dense_data": (
            "It wants 1e-7, but the solver stops at tol, and gamma='scale' ignores weights. "
            "scikit-learn's SVC fails it too."
        )
    },
}


def labelled(classes=3, count=300, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    means = 1.2 * np.random.default_rng(0).standard_normal((classes, 5))
    return means[y] + rng.standard_normal((count, 5)), y


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_scikit_learns_checks_pass_but_for_the_named_exceptions(kind):
    results = check_estimator(kind(device="cpu"), expected_failed_checks=EXCEPTIONS[kind])
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == EXCEPTIONS[kind].keys()
    assert sum(r["status"] == "passed" for r in results) > 35


def test_a_mixture_equals_scikit_learns_from_the_same_start():
    (x, _), (new, _) = labelled(), labelled(seed=1)
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": x[:3], "precisions_init": x[:3] ** 0}
    ours = GaussianMixture(3, **start).fit(x)
    theirs = mixture.GaussianMixture(3, covariance_type="diag", **start).fit(x)
    for name in [
        "weights_",
        "means_",
        "covariances_",
        "precisions_cholesky_",
        "n_iter_",
        "lower_bound_",
    ]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4)
    for name in ["predict", "predict_proba", "score_samples", "score", "bic", "aic"]:
        actual, expected = (getattr(model, name)(new) for model in (ours, theirs))
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)
    assert ours.converged_
    drawn, components = ours.set_params(random_state=0).sample(20_000)
    np.testing.assert_allclose(drawn[components == 2].var(0), ours.covariances_[2], rtol=0.1)


def test_a_mixture_of_many_points_converges_at_scikit_learns_likelihood():
    x, _ = labelled(count=20_000)
    ours = GaussianMixture(3, n_init=2, random_state=0).fit(x)
    theirs = mixture.GaussianMixture(3, covariance_type="diag", random_state=0).fit(x)
    assert ours.converged_
    assert ours.score(x) > theirs.score(x) - 2e-3


def test_kmeans_equals_scikit_learns_from_the_same_start():
    (x, _), (new, _) = labelled(), labelled(seed=1)
    ours, theirs = (kind(4, init=x[:4], tol=0).fit(x) for kind in (KMeans, cluster.KMeans))
    for name in "cluster_centers_", "labels_", "inertia_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5)
    for name in "predict", "transform", "score":
        np.testing.assert_allclose(getattr(ours, name)(new), getattr(theirs, name)(new), rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "settings",
    [{}, {"C": 5, "gamma": "auto", "class_weight": "balanced", "decision_function_shape": "ovo"}],
)
def test_svc_equals_scikit_learns(classes, settings):
    (x, y), (new, _) = labelled(classes), labelled(classes, seed=1)
    names, weights = np.array(list("dbca"))[y], 0.5 + np.arange(len(y)) % 3
    ours, theirs = (kind(tol=1e-5, **settings).fit(x, names, weights) for kind in (SVC, svm.SVC))
    assert (ours.predict(new) == theirs.predict(new)).all()
    np.testing.assert_allclose(
        ours.decision_function(new), theirs.decision_function(new), atol=1e-3
    )
    for name in "support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=0.02)


def test_an_offset_beyond_float32_changes_nothing():
    x, y = labelled()
    for model in GaussianMixture(3, random_state=0), KMeans(3, random_state=0), SVC(gamma=0.2):
        assert (model.fit(x, y).predict(x) == model.fit(x + 1e9, y).predict(x + 1e9)).all()


def test_a_code_for_missing_values_keeps_its_zero_variance():
    x, y = labelled(2)
    model = GaussianMixture(2, random_state=0).fit(np.c_[x, 9999 * y])
    np.testing.assert_allclose(model.covariances_[:, -1], 1e-6, rtol=0.1)


def test_they_work_in_pipelines_and_searches():
    x, y = labelled()
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), kind()), x, y) for kind in (SVC, svm.SVC)
    )
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    pipeline = make_pipeline(KMeans(random_state=0), SVC())
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 6]}, cv=2).fit(x, y)
    assert search.best_params_ == {"kmeans__n_clusters": 6}
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 3]}, cv=2).fit(x)
    assert search.best_params_ == {"n_components": 3}


@pytest.mark.parametrize("model", [SVC(max_iter=3), GaussianMixture(5, max_iter=1)], ids=str)
def test_running_out_of_iterations_warns(model):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not model.fit(*labelled()).converged_


@pytest.mark.parametrize(
    "model,words",
    [
        (GaussianMixture(covariance_type="full"), "use 'diag'"),
        (GaussianMixture(reg_covar=0), "reg_covar"),
        (GaussianMixture(weights_init=[1]), "need means_init"),
        (KMeans(301), "n_samples=300"),
        (KMeans(2, init=np.ones((3, 5))), "shape"),
        (SVC(kernel="linear"), "use 'rbf'"),
        (SVC(C=np.nan), "C == nan"),
        (SVC(device="tpu"), "device"),
    ],
)
def test_a_bad_setting_is_named(model, words):
    with pytest.raises(ValueError, match=words):
        model.fit(*labelled())


def test_without_scikit_learn_the_import_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "ascgpu.estimators")
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        import_module("ascgpu.estimators")


@pytest.mark.cuda
def test_cuda_decides_like_the_cpu():
    x, y = labelled()
    for model in GaussianMixture(3, random_state=0), KMeans(3, random_state=0), SVC():
        on_cpu, on_gpu = (model.set_params(device=d).fit(x, y).predict(x) for d in ("cpu", "cuda"))
        assert (on_cpu == on_gpu).mean() > 0.99
