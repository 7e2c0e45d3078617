import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.svm import SVC

from ascgpu.features.nobtc import Nobtc
from ascgpu.features.views import Pooled
from ascgpu.runtime import memory
from ascgpu.solvers.logistic import fit_fusion
from ascgpu.solvers.svm import ConvergenceWarning, fit_svm, votes


def points(sizes, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    means = 0.7 * np.random.default_rng(0).standard_normal((len(sizes), 8))
    return (means[labels] + rng.standard_normal((len(labels), 8))).astype("f4"), labels


def assert_like_svc(decision, x, y, test, cost, gamma):
    svc = SVC(C=cost, gamma=gamma, decision_function_shape="ovo").fit(x, y)
    expected = svc.decision_function(test)
    expected = -expected[:, None] if expected.ndim == 1 else expected  # its sign for two classes
    np.testing.assert_allclose(decision[:, *np.triu_indices(y.max() + 1, 1)], expected, atol=1e-2)
    assert (votes(decision).numpy() == svc.predict(test)).mean() >= 0.995


@pytest.mark.parametrize("sizes", [(80, 80), (200, 9, 45, 3), (30,) * 6])
@pytest.mark.parametrize("copies", [0, 40])
def test_a_whole_grid_equals_svc(sizes, copies):
    (x, y), (test, _) = points(sizes), points([100] * len(sizes), 1)
    # Duplicates, half of them with another label.
    x = np.concatenate([x, x[:copies]])
    y = np.concatenate([y, (y[:copies] + np.arange(copies) % 2) % len(sizes)])
    subsets = np.array([np.ones(len(x), bool), np.arange(len(x)) % 7 != 0])
    costs, gammas = (1, 30), (0.03, 0.3)
    machines = fit_svm(torch.from_numpy(x), y, costs, gammas, subsets)
    for f, subset in enumerate(subsets):
        decisions = machines.decision(torch.from_numpy(test), f)
        for g, c in np.ndindex(2, 2):
            assert_like_svc(decisions[g, c], x[subset], y[subset], test, costs[c], gammas[g])


@pytest.mark.real
@pytest.mark.parametrize("classes", [2, 10])
def test_equals_svc_on_real_features(real, classes):
    import soundfile

    paths = sorted((real / "esc10").glob("*/*.ogg"))[: 40 * classes]
    frames = (
        Nobtc()(torch.from_numpy(soundfile.read(p, dtype="float32")[0]), 44100) for p in paths
    )
    x = torch.cat([Pooled(Nobtc()).summarise(clip) for clip in frames])
    x, y = (x - x.mean(0)) / x.std(0), np.arange(len(x)) // 40
    kept = np.arange(len(x)) % 40 < 15 + 2 * y
    decision = fit_svm(x[kept], y[kept], [10], [1 / 240]).decision(x)[0, 0]
    assert_like_svc(decision, x[kept].numpy(), y[kept], x.numpy(), 10, 1 / 240)


def test_a_gram_matrix_on_disk_gives_the_same_machines(tmp_path):
    x, y = points((60, 50, 40))
    held = fit_svm(torch.from_numpy(x), y, [1, 10], [0.1, 0.2])
    with memory.limited_to(memory.Budget(1e-6, spill_dir=tmp_path)):
        spilled = fit_svm(torch.from_numpy(x), y, [1, 10], [0.1, 0.2])
    assert torch.equal(held.dual, spilled.dual)


def test_fusion_reaches_scipys_optimum():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 300, p=[0.5, 0.3, 0.15, 0.05])
    scores = (np.eye(4)[labels] + rng.standard_normal((3, 300, 4))) * [[[1]], [[20]], [[0.1]]]

    def loss(theta):
        logs = log_softmax(np.tensordot(theta[:3], scores, 1) + theta[3:], 1)
        return -np.mean([logs[labels == c, c].mean() for c in range(4)])

    best = minimize(loss, np.zeros(7), method="BFGS")
    weights, offsets = fit_fusion(torch.from_numpy(scores), torch.from_numpy(labels), ridge=1e-9)
    assert loss(torch.cat([weights, offsets]).numpy()) <= best.fun + 1e-8
    np.testing.assert_allclose(weights, best.x[:3], rtol=1e-3)


def test_fusion_stays_finite_on_separable_and_constant_scores():
    labels = torch.arange(60) % 3
    right = torch.eye(3)[labels]
    weights, offsets = fit_fusion(torch.stack([right, right, 0 * right]), labels)
    assert 1 < weights[0] < 100
    assert weights[0].item() == pytest.approx(weights[1].item())
    assert weights[2] == 0
    assert offsets.abs().max() < 1e-6


@pytest.mark.filterwarnings("error")
def test_machines_say_whether_they_converged():
    x, y = points((60, 50, 40))
    assert fit_svm(torch.from_numpy(x), y, [10], [0.1]).converged
    with pytest.warns(ConvergenceWarning, match="3 of 3 two-class SVMs did not converge in 5 "):
        machines = fit_svm(torch.from_numpy(x), y, [10], [0.1], iterations=5)
    assert (machines.converged, machines.iterations) == (False, 5)
    assert machines.decision(torch.from_numpy(x)).isfinite().all()
