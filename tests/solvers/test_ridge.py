import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge

from ascgpu.solvers import ridge
from ascgpu.solvers.ivector import fit_loadings, posteriors
from ascgpu.solvers.perceptron import Trainer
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
    found = posteriors(fit_loadings(*statistics, 3, 0), *statistics)[0].numpy()
    unexplained = np.linalg.lstsq(found, factors)[1] / len(factors)
    assert unexplained.max() < 0.01


def test_the_perceptrons_steps_are_those_of_autograd_and_adam():
    random = torch.Generator().manual_seed(0)
    x, labels = torch.randn(96, 7, generator=random), torch.arange(96) % 3
    trainer = Trainer([7, 9, 9, 3], 1e-2, 0.0, random)
    layers = [[own.clone().requires_grad_() for own in layer] for layer in trainer.layers]

    def loss(rows, wanted, masks):
        for (weights, biases), mask in zip(layers, masks, strict=False):
            rows = (rows @ weights + biases).relu() * mask
        return torch.nn.functional.cross_entropy(
            rows @ layers[2][0] + layers[2][1], wanted, reduction="sum"
        )

    masks = (torch.rand(2, 96, 9, generator=random) > 0.3) / 0.7
    trainer.backpropagate(x, torch.eye(3)[labels], masks)
    loss(x, labels, masks).backward()
    torch.testing.assert_close(trainer.gradients, [[own.grad for own in layer] for layer in layers])

    adam = torch.optim.Adam([own for layer in layers for own in layer], 1e-2)
    for rows, wanted in zip(x.split(32), labels.split(32), strict=True):
        adam.zero_grad()
        loss(rows, wanted, [1, 1]).backward()
        adam.step()
    trainer.train(x, labels, 32)
    torch.testing.assert_close(trainer.layers, layers, atol=1e-4, rtol=0)
