import pytest
import torch

import ascgpu
from tests.helpers import tone_folder


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """A folder of two classes."""
    return tone_folder(tmp_path_factory.mktemp("recordings"), clips=4)


@pytest.fixture(scope="session")
def saved(recordings, tmp_path_factory, cache):
    """The file of the default system, trained on the CPU."""
    path = tmp_path_factory.mktemp("saved") / "model.safetensors"
    ascgpu.fit(ascgpu.read(recordings), folds=2, device="cpu", cache_dir=cache).save(path)
    return path


@pytest.fixture
def gpu_peak():
    """Call it with some work, for its result and the most bytes that it held on the GPU."""

    def measured(work, gpu=0):
        torch.empty(0, device=f"cuda:{gpu}")  # torch keeps no statistics before this
        torch.cuda.reset_peak_memory_stats(gpu)
        before = torch.cuda.memory_allocated(gpu)
        result = work()
        return result, torch.cuda.max_memory_allocated(gpu) - before

    return measured


@pytest.fixture
def on_both(gpu_peak):
    """Call it with a function of a device's name, for its results on the CPU and on the GPU."""

    def results(work):
        on_gpu, peak = gpu_peak(lambda: work("cuda"))
        assert peak > 0
        return work("cpu"), on_gpu

    return results
