"""That work grows with batches, and that threads change neither results nor settings."""

import threading
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from ascgpu.core.frames import Frames
from ascgpu.parallel import each
from ascgpu.solvers import gmm, ridge
from ascgpu.solvers import kmeans as kmeans_module
from ascgpu.solvers.gmm import Mixtures, fit_gmm
from ascgpu.solvers.ivector import fit_loadings, posteriors
from ascgpu.solvers.kernels import checks_convergence
from ascgpu.solvers.kmeans import kmeans, nearest
from ascgpu.solvers.linear import batched_inner, exp2_
from ascgpu.solvers.logistic import fit_fusion
from ascgpu.solvers.svm import fit_svm
from tests.solvers.test_kmeans import blobs

WAITS = {"__bool__", "__int__", "__float__", "item", "tolist", "cpu", "nonzero", "as_tensor"}
NO_LAUNCH = {"__get__", "__getitem__", "__len__", "contiguous", "new_empty"}


class Calls(TorchFunctionMode):
    """Counts torch's calls by name."""

    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names[function.__name__] += 1
        return function(*args, **(kwargs or {}))


def calls(work, *arguments, **settings):
    with Calls() as counted:
        work(*arguments, **settings)
    return counted.names


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def short_clips(count):
    return Frames.packed(blobs(0, 50 * count, 4), [50] * count)


def mixture(problems=1):
    means = blobs(1, 3, 4).repeat(problems, 1, 1)
    return Mixtures(torch.full((problems, 3), 1 / 3), means, torch.ones_like(means))


@pytest.mark.parametrize(
    "work",
    [
        mixture().log_likelihood,
        mixture().statistics,
        lambda clips: fit_gmm(clips, start=mixture(len(clips)), iterations=2, regularisation=0.1),
        lambda clips: kmeans(clips, [2, 3], restarts=1, iterations=1),
    ],
    ids=["scores", "statistics", "EM", "k-means"],
)
def test_torch_calls_do_not_grow_with_the_sequences_of_a_batch(work):
    few, many = (calls(work, short_clips(count)).total() for count in (4, 400))
    assert many < 1.5 * few


@pytest.fixture
def launches(monkeypatch):
    """A GPU's loops on the fused passes, with kernels that only count their launches."""
    fused = pytest.importorskip("ascgpu.solvers.kernels.fused")
    programs = mock.MagicMock()
    monkeypatch.setattr(fused, "programs", programs)
    for module in gmm, kmeans_module:
        monkeypatch.setattr(module, "passes", lambda device, dtype: fused)
        on_gpu = lambda n, device: checks_convergence(n, torch.device("cuda"))  # noqa: E731
        monkeypatch.setattr(module, "checks_convergence", on_gpu)

    def m_step(*arguments, **options):
        for buffer in arguments[7:14]:  # the new state: sound, and still active
            buffer.fill_(1)

    programs.m_step_kernel.__getitem__.return_value = m_step
    return lambda: sum(name.endswith(".__getitem__") for name, _, _ in programs.mock_calls)


@pytest.mark.parametrize("problems", [2, 200])
def test_an_em_update_makes_under_ten_launches_and_seldom_waits(launches, problems):
    clips, start = short_clips(problems), mixture(problems)
    short = calls(fit_gmm, clips, start=start, iterations=8)
    assert launches() == 3 * 8
    more = calls(fit_gmm, clips, start=start, iterations=16) - short  # of eight updates
    del more["fill_"]  # the stand-in kernel's
    assert sum(more[name] for name in WAITS) == 1
    assert 3 + sum(n for name, n in more.items() if name not in NO_LAUNCH) / 8 < 10, more


def test_scoring_launches_and_waits_do_not_grow_with_the_clips(launches):
    few, many = (calls(mixture(5).log_likelihood, short_clips(count)) for count in (2, 2000))
    assert few == many
    assert launches() == 2 * 2


def test_kmeans_launches_and_waits_do_not_grow_with_the_problems(launches):
    def seven_steps(count):
        start = blobs(1, 3, 4).repeat(count, 1, 1, 1)
        return calls(kmeans, short_clips(count), 3, start=start, iterations=7)

    assert seven_steps(20) == seven_steps(200)
    assert launches() == 2 * 2 * (7 + 1)


def test_kmeans_waits_as_often_for_many_empty_clusters_as_for_none(monkeypatch):
    def waits(far):
        start = torch.stack([blobs(1, 3, 4), blobs(1, 3, 4)]).repeat(20, 1, 1, 1)
        start[:, :, 2] += far
        names = calls(kmeans, short_clips(20), [3, 3], start=start, iterations=8, tolerance=-1)
        return sum(names[name] for name in WAITS - {"item"})  # the torch pass asks for ties

    on_gpu = lambda n, device: checks_convergence(n, torch.device("cuda"))  # noqa: E731
    monkeypatch.setattr(kmeans_module, "checks_convergence", on_gpu)
    assert waits(far=900) == waits(far=0)


def every_solver():
    x, labels = blobs(0, 9000, 40), np.arange(700) % 5
    wide = blobs(1, 700, 300)
    mixtures, _ = fit_gmm([x, x[:3333]], 7, iterations=8)
    statistics = mixtures.statistics(Frames.packed(x, [30] * 300))[:2]
    loadings = fit_loadings(*statistics, 40, 0, iterations=1)
    machines = fit_svm(x[:700], labels, [1, 10], [0.01, 0.03], tolerance=0.1)
    with mock.patch.object(ridge, "MOST_CENTRES", 300):
        sampled = ridge.fit_ridge(wide, labels, np.arange(700) // 3)
    scores = ridge.fit_ridge(wide, labels, np.arange(700) // 3).score(wide)
    return {
        "EM": mixtures.means,
        "likelihoods": mixtures.log_likelihood([x, x[:70]]),
        "k-means": kmeans(x, [2, 5], restarts=2).centres,
        "nearest": nearest(x, x[:9])[1],
        "i-vectors": posteriors(loadings, *statistics)[0],
        "SVM": machines.decision(x[:700]),
        "ridge": scores,
        "Nystroem": sampled.score(wide),
        "fusion": fit_fusion(torch.stack([scores, wide[:, :5]]), torch.from_numpy(labels))[0],
    }


def test_one_thread_and_two_give_the_same_bits():
    with threads(1):
        on_one = every_solver()
    with threads(2), mock.patch.multiple(torch, set_num_threads=None, set_flush_denormal=None):
        on_two = every_solver()
    assert [name for name in on_one if not torch.equal(on_one[name], on_two[name])] == []


@pytest.mark.parametrize("seed", range(4))
def test_lanes_round_alike_in_any_batch_on_any_threads(seed):
    rng = np.random.default_rng(seed)
    for size, rows, width in rng.integers(
        1, [[20, 4][seed % 2], 16, [200, 200, 3, 3][seed]], (8, 3)
    ) * [1, 64, 1]:
        weights, frames = (blobs(seed, 5 * n, width).view(5, n, width) for n in (size, rows))
        results = []
        for count, lanes in (1, 5), (1, 1), (2, 1), (2, 3), (4, 2), (4, 5):
            with threads(count):
                costs = batched_inner(weights[-lanes:].clone(), frames[-lanes:])
                sums = batched_inner(costs, frames[-lanes:].mT)
                results.append(torch.cat([sums, exp2_(costs / 99)], 2))
        assert all(torch.equal(results[0][-len(result) :], result) for result in results)


def test_each_keeps_the_order_runs_side_by_side_and_raises():
    meeting = threading.Barrier(2, timeout=30)
    with threads(2):
        assert each(lambda n: each(abs, [-n, n]), range(5)) == [[n, n] for n in range(5)]
        assert sorted(each(lambda _: meeting.wait(), range(2))) == [0, 1]
        with pytest.raises(ZeroDivisionError):
            each(lambda n: 1 / n, [1, 0, 2])
        assert torch.get_num_threads() == 2
