import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from ascgpu.solvers import ridge
from ascgpu.solvers.factorise import Cholesky, inverse_root
from ascgpu.solvers.ivector import fit_loadings, posteriors
from tests.solvers.test_svm import points


def test_ridge_equals_scikit_learn_on_its_own_projection():
    (x, y), (test, _) = points((50, 30, 20)), points((9, 9, 9), 1)
    model = ridge.fit_ridge(torch.from_numpy(x), y, np.arange(100) // 2, gamma=0.7, ridge=0.1)

    def units(values):
        mapped = (values - model.mean.numpy()) @ model.projection.numpy().T
        return mapped / np.linalg.norm(mapped, axis=1, keepdims=True)

    oracle = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.35)
    oracle.fit(units(x), np.eye(3)[y] - 1 / 3, sample_weight=100 / 3 / np.bincount(y)[y])
    np.testing.assert_allclose(
        model.score(torch.from_numpy(test)), oracle.predict(units(test)), atol=1e-3
    )


def test_a_sample_of_centres_decides_like_all_of_them(monkeypatch):
    (x, y), (test, _) = points((400, 300, 300)), points((200, 200, 200), 1)
    arguments = torch.from_numpy(x), y, np.arange(1000)
    full = ridge.fit_ridge(*arguments, ridge=1).score(torch.from_numpy(test))
    monkeypatch.setattr(ridge, "MOST_CENTRES", 200)
    sampled = ridge.fit_ridge(*arguments, ridge=1)
    assert len(sampled.centres) == 200
    np.testing.assert_allclose(sampled.score(torch.from_numpy(test)), full, atol=0.05)


def test_what_varies_between_recordings_is_damped():
    rng, groups = np.random.default_rng(0), np.arange(200) // 5
    x = (
        0.1 * rng.standard_normal((200, 2))
        + np.c_[groups % 2, 10 * rng.standard_normal(40)[groups]]
    )
    gains = ridge.fit_ridge(torch.tensor(x).float(), groups % 2, groups).projection.norm(dim=0)
    assert gains[0] > 10 * gains[1]


def test_ivectors_recover_the_factors_that_made_the_statistics():
    rng = np.random.default_rng(0)
    loadings, factors = rng.standard_normal((6, 5, 3)), rng.standard_normal((400, 3))
    mass = rng.uniform(1, 30, (400, 6, 1))
    sums = mass * np.einsum("kdr,nr->nkd", loadings, factors) + mass**0.5 * rng.standard_normal(
        (400, 6, 5)
    )
    statistics = torch.tensor(mass[..., 0]).float(), torch.tensor(sums).float()
    vectors = posteriors(fit_loadings(*statistics, 3, 0), *statistics)[0].numpy()
    unexplained = np.linalg.lstsq(vectors, factors)[1] / len(factors)
    assert unexplained.max() < 0.01


def test_the_iteration_on_a_sample_of_centres_solves_its_normal_equations(monkeypatch):
    x, y = points((900, 400, 100))
    monkeypatch.setattr(ridge, "MOST_CENTRES", 300)
    model = ridge.fit_ridge(torch.from_numpy(x), y, np.arange(1400))
    units = normalize((x - model.mean.numpy()).astype(float) @ model.projection.numpy().T)
    centres = model.centres.double().numpy()
    kernels, among = (rbf_kernel(rows, centres, gamma=0.35) for rows in (units, centres))
    weighted = kernels.T * (1400 / 3 / np.bincount(y)[y])
    system = weighted @ kernels + 0.03 * (among + 0.01 * np.eye(300))
    expected = kernels @ np.linalg.solve(system, weighted @ (np.eye(3)[y] - 1 / 3))
    np.testing.assert_allclose(model.score(torch.from_numpy(x)), expected, atol=0.02)


@pytest.mark.parametrize("order", [1, 33, 256, 600])
def test_factorisations_equal_numpys(order):
    rows = np.random.default_rng(0).standard_normal((order, 2 * order))
    matrix, right = rows @ rows.T / order, rows[:, :2]
    root = inverse_root(torch.tensor(np.stack([matrix, 4 * matrix])))
    np.testing.assert_allclose(2 * root[1], np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-9)
    solved = Cholesky(torch.tensor(matrix).float()).solve(torch.tensor(right).float())
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, right), atol=1e-3)


def test_principal_axes_of_too_few_points_keep_their_distances():
    x = torch.tensor(np.random.default_rng(0).standard_normal((20, 400))).float().repeat(15, 1)
    x = x - x.mean(0)
    for some in x, x[:20]:
        mapped = some @ ridge.principal_axes(some, 256, 0).T
        np.testing.assert_allclose(mapped @ mapped.T, some @ some.T, atol=0.05)
