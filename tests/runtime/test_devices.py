"""With GPUs that are only pretended."""

from types import SimpleNamespace

import pytest
import torch

import ascgpu
from ascgpu import UserError, prediction
from ascgpu.runtime import devices
from tests.helpers import SMALL_DEMO, SMALL_GMM

FREE = [9e9, 1e8, 9e9, 9e9]


@pytest.fixture
def gpus(monkeypatch):
    """The GPUs that have been tried. Each fails as one does that torch has no code for."""
    tried, ones = [], torch.ones

    def without_code(*shape, device=None, **options):
        if device is not None and torch.device(device).type == "cuda":
            tried.append(device.index)
            raise RuntimeError("CUDA error: no kernel image\nFor debugging, pass ...")
        return ones(*shape, device=device, **options)

    fakes = {
        "is_available": lambda: True,
        "is_initialized": lambda: False,
        "device_count": lambda: len(FREE),
        "get_device_properties": lambda gpu: SimpleNamespace(uuid=gpu.index),
        "mem_get_info": lambda gpu: (FREE[gpu.index], 9e9),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch, "ones", without_code)
    monkeypatch.setattr(devices, "_failure_on", devices._failure_on.__wrapped__)
    return tried


def test_each_job_gets_a_listed_gpu_of_its_own_with_memory_free(gpus, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_failure_on", lambda index: None)

    def claim(listed, name="auto"):
        return devices.claim(name, listed, None, tmp_path)

    with claim([1, 2, 3]) as first, claim([1, 2, 3]) as second:
        assert (first.index, second.index) == (2, 3)
    with claim([1, 2, 3]) as third:
        assert third.index == 2
    for listed, message in ([1], "GB free"), ([4], "no GPU 4"):
        with pytest.raises(UserError, match=message), claim(listed, "cuda"):
            pass
    with claim([1]) as instead:
        assert instead.type == "cpu"


def test_a_gpu_that_torch_cannot_use_gives_way_with_one_line(gpus, train):
    assert train(*SMALL_DEMO, *SMALL_GMM, "device=auto")["device"] == "cpu"
    lines = [line for line in train.finished.err.splitlines() if "GPU" in line or "debug" in line]
    assert lines == [
        "Using the CPU, because torch cannot use the GPU (CUDA error: no kernel image)."
    ]
    train.run(*SMALL_DEMO, "device=cuda").fails("no kernel image", "device=cpu")


def test_only_a_large_prediction_starts_cuda(gpus, model, scenes, monkeypatch):
    loaded, paths = ascgpu.load(model), sorted(scenes.rglob("*.wav"))
    expected = list(loaded.predict_each(paths))
    assert gpus == []
    monkeypatch.setattr(prediction, "_WORTH_A_GPU", 1 << 20)
    assert list(loaded.predict_each(paths)) == expected
    assert gpus == [0, 1, 2, 3]
