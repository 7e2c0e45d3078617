"""`gpu_memory_gb`, its default, and the pinned part of `memory_gb`."""

import numpy as np
import pytest
import torch

import ascgpu
from ascgpu.features import Cqcc, Mfcc, ShortTerm
from ascgpu.runtime import memory
from ascgpu.systems import Gmm, Svm

pytestmark = pytest.mark.cuda

GPU = torch.device("cuda", 0)


def noise(clips, seconds):
    """Two classes, a quiet one and a loud one, of 64 kB a second."""
    rng, labels = np.random.default_rng(0), np.arange(clips) % 2
    levels = np.where(labels, 0.2, 0.01)
    arrays = [rng.normal(0, level, 16000 * seconds).astype("f4") for level in levels]
    return ascgpu.read(arrays, labels, groups=range(clips), rate=16000)


def assert_scores_like_the_cpu(results, data, system):
    expected = ascgpu.cross_validate(data, system, folds=2, device="cpu")
    assert results.log_loss == pytest.approx(expected.log_loss, abs=1e-3)


def quick_svm(features):
    return Svm(features=features, costs=(1,), gammas=(0.3,), inner_folds=2)


@pytest.mark.parametrize("features", [Cqcc(), ShortTerm()], ids=["cqcc", "short_term"])
def test_features_stay_within_gpu_memory_gb(stand_in, gpu_peak, tmp_path, features):
    data, system = noise(24, 2), quick_svm(features)
    runtime = {"device": "cuda", "gpu_memory_gb": 0.01, "cache_dir": tmp_path}
    results, peak = gpu_peak(lambda: ascgpu.cross_validate(data, system, folds=2, **runtime))
    assert peak <= 0.01e9
    assert_scores_like_the_cpu(results, data, system)


def test_features_beyond_it_stream_from_the_host():
    data, system = noise(8, 2), Gmm(components=2, iterations=2)
    held, streamed = (
        ascgpu.cross_validate(data, system, folds=2, device="cuda", gpu_memory_gb=limit)
        for limit in (None, 1e-4)
    )
    assert streamed.accuracy == 100
    assert streamed.log_loss == pytest.approx(held.log_loss, abs=1e-3)


@pytest.fixture
def ten_megabytes_free(stand_in, monkeypatch):
    """Four fifths of them are the default budget, for three arrays of up to 2.67 MB."""
    torch.cuda.empty_cache()
    monkeypatch.setattr(stand_in, "MEMORY", torch.cuda.memory_allocated() + 10**7)


def megabytes(count):
    return memory.allocate((round(count * 250_000),), GPU)


def test_by_default_all_arrays_of_a_run_fit_if_the_first_does(ten_megabytes_free):
    with memory.limited_to(memory.Budget()):
        arrays = [megabytes(2.5) for _ in range(3)]
        assert [array.is_cuda for array in arrays] == [True] * 3
        assert not megabytes(2.8).is_cuda


def test_torchs_idle_blocks_are_free_and_the_users_tensors_are_not(ten_megabytes_free):
    users = torch.empty(5 * 10**6, dtype=torch.uint8, device=GPU)
    with memory.limited_to(memory.Budget()):
        assert not megabytes(2.5).is_cuda
    del users
    with memory.limited_to(memory.Budget()):
        assert megabytes(2.5).is_cuda


@pytest.mark.parametrize(
    "limits,most_pinned",
    [({"memory_gb": 0.001}, 1e6 / 3), ({"gpu_memory_gb": 0.005}, 1.6e6)],
    ids=["memory_gb", "input"],
)
def test_no_more_is_pinned_than_the_budget_or_the_input(
    stand_in, monkeypatch, tmp_path, limits, most_pinned
):
    """With a reader for each of 16 cores. The small `gpu_memory_gb` makes many batches."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    data, system = noise(25, 1), quick_svm(Mfcc())
    results = ascgpu.cross_validate(
        data, system, folds=2, device="cuda", cache_dir=tmp_path, **limits
    )
    assert 0 < stand_in.counts["bytes pinned"] <= most_pinned
    assert_scores_like_the_cpu(results, data, system)
