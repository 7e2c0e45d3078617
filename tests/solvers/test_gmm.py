import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

from ascgpu.solvers import gmm
from ascgpu.solvers.gmm import Mixtures, fit_gmm
from ascgpu.solvers.linear import inner
from tests.solvers.test_kmeans import blobs


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("seed,k,width,iterations", [(0, 4, 7, 40), (1, 16, 60, 3), (2, 1, 1, 40)])
def test_equals_scikit_learn_from_the_same_start(seed, k, width, iterations):
    x, other = blobs(seed, 10_000, width), blobs(9, 333, width)
    start = Mixtures(torch.full((1, k), 1 / k), x[None, :k], torch.ones(1, k, width))
    ours, history = fit_gmm(x, start=start, iterations=iterations)
    theirs = GaussianMixture(
        k,
        covariance_type="diag",
        reg_covar=1e-3,
        max_iter=iterations,
        weights_init=np.full(k, 1 / k),
        means_init=x[:k].numpy(),
        precisions_init=np.ones((k, width)),
    ).fit(x.double().numpy())
    assert history.isfinite().sum() == theirs.n_iter_
    np.testing.assert_allclose(ours.weights[0], theirs.weights_, atol=1e-4)
    np.testing.assert_allclose(ours.means[0], theirs.means_, atol=1e-3)
    np.testing.assert_allclose(ours.variances[0], theirs.covariances_, rtol=2e-3)
    assert ours.log_likelihood(other).item() == pytest.approx(theirs.score(other), rel=1e-4)

    shares = theirs.predict_proba(other.double().numpy())
    units = (other.numpy()[:, None] - theirs.means_) / np.sqrt(theirs.covariances_)
    for power, actual in enumerate(ours.statistics(other)):
        expected = (shares[:, :, None] * units**power).sum(0)
        np.testing.assert_allclose(
            actual[0].view(k, -1), expected[:, : actual[0].numel() // k], 0.02, 0.2
        )


@pytest.mark.parametrize("seed", range(5))
def test_likelihood_never_falls(seed):
    rng = np.random.default_rng(seed)
    x = blobs(seed, rng.integers(200, 3000), rng.integers(1, 30))
    _, history = fit_gmm(
        x, int(rng.integers(2, 12)), tolerance=0, iterations=15, warm_up=0, seed=seed
    )
    assert history.diff().min() > -1e-4


def test_a_problem_does_not_depend_on_its_neighbours_or_on_threads():
    problems, counts = [blobs(0, 20_000), blobs(1, 41), blobs(2, 900) + 50], [8, 3, 16]
    together, _ = fit_gmm(problems, counts)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    alone = [fit_gmm(problem, k)[0] for problem, k in zip(problems, counts, strict=True)]
    torch.set_num_threads(threads)
    for index, (single, k) in enumerate(zip(alone, counts, strict=True)):
        assert torch.equal(single.means[0], together.means[index, :k])
        assert torch.equal(single.variances[0], together.variances[index, :k])


def test_warming_up_on_a_sample_costs_no_likelihood():
    x = blobs(0, 60_000, 10)
    warm, plain = (fit_gmm(x, 5, warm_up=share)[0].log_likelihood(x).item() for share in (0.9, 0))
    assert warm == pytest.approx(plain, abs=2e-3)


def test_the_seed_decides_the_result():
    first, again, other = (fit_gmm(blobs(0), 12, seed=seed)[0].means for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    "x",
    [
        torch.zeros(500, 6),
        torch.cat([blobs(0, 500, 3), torch.full((500, 3), 7.0)], 1),
        1e4 + 1e-2 * blobs(0, 500, 6),
        torch.eye(3).repeat(100, 2),
        torch.ones(1, 6),
    ],
    ids=["silence", "constant columns", "large mean", "three distinct frames", "one frame"],
)
def test_awkward_frames_give_a_sound_mixture(x):
    fitted, _ = fit_gmm(x, 16)
    assert fitted.weights.sum().item() == pytest.approx(1, abs=1e-4)
    assert fitted.means.isfinite().all()
    assert (fitted.variances >= 1e-3).all()
    assert fitted.log_likelihood([x, x + 5]).isfinite().all()


def test_a_large_mean_does_not_cost_the_spread():
    x = 1e4 + 0.1 * blobs(0, 5000, 4, 1)
    fitted, _ = fit_gmm(x, 1, regularisation=1e-9)
    np.testing.assert_allclose(fitted.variances[0, 0], x.double().var(0), rtol=1e-3)


def test_inner_equals_the_plain_product_in_any_layout():
    a, b = blobs(0, 300, 200), blobs(1, 200, 200)
    for left, right in ((a, b), (a, b.T), (a[::2], b), (b.T, a), (a[:, :90], b[:, 5:95])):
        np.testing.assert_allclose(inner(left, right), left.double() @ right.double().T, atol=2e-3)


@pytest.mark.parametrize("code", [300.0, 9999.0, -99999.0, 1e12])
@pytest.mark.parametrize("from_start", [False, True])
def test_unscaled_values_keep_their_variances(code, from_start):
    x = blobs(0, 6000, 3, 1) * torch.tensor([1e-2, 1, 1e3])
    x[:, 2] = torch.where(torch.arange(len(x)) % 3 == 0, code, 0)
    start = Mixtures(torch.full((2, 2), 0.5), x[:2].repeat(2, 1, 1), torch.ones(2, 2, 3))
    both, _ = fit_gmm([blobs(1, 500, 3), x], 2, start=start if from_start else None)
    fitted = both.select(slice(1, 2))
    groups = [x[x[:, 2] == value].double() for value in fitted.means[0, :, 2].round()]
    variances = torch.stack([group.var(0, correction=0) + 1e-3 for group in groups])
    np.testing.assert_allclose(fitted.variances[0], variances, rtol=0.01)

    normal = torch.distributions.Normal(fitted.means[0].double(), fitted.variances[0].sqrt())
    logs = normal.log_prob(x[:, None]).sum(2) + fitted.weights[0].log()
    np.testing.assert_allclose(both.log_likelihood(x)[0, 1], logs.logsumexp(1).mean(), atol=1e-2)
    np.testing.assert_allclose(fitted.log_densities(x), logs, rtol=1e-6, atol=1e-2)
    mass, _, squares = fitted.statistics(x)
    np.testing.assert_allclose(mass[0], [len(group) for group in groups], rtol=1e-5)
    assert squares[0, :, 2].abs().max() < 0.01 * len(x)


def test_standardised_values_stay_in_float32(monkeypatch):
    precisions, passes = set(), gmm.passes
    monkeypatch.setattr(gmm, "passes", lambda *a: precisions.add(a[1]) or passes(*a))
    fit_gmm(blobs(0), 8)[0].log_likelihood(blobs(1))
    assert precisions == {torch.float32}


def test_a_sequence_is_scored_alike_alone_and_among_others():
    mixtures, _ = fit_gmm([blobs(0), blobs(1)], 6, iterations=3)
    clips = [blobs(2, length) for length in (50, 1, 2500, 50, 64, 700)]
    together = mixtures.log_likelihood(clips), *mixtures.statistics(clips)
    for index, clip in enumerate(clips):
        alone = mixtures.log_likelihood(clip), *mixtures.statistics(clip)
        assert all(torch.equal(a[0], b[index]) for a, b in zip(alone, together, strict=True))
