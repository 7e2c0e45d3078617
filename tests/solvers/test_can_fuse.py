"""Which passes a machine gets, on faked machines."""

import pytest
import torch

from ascgpu.solvers import kernels

GPU = torch.device("cuda", 0)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Call it to fake a machine that can run Triton, but for what the arguments take away."""

    def fake(hip=None, triton=True, compilers=("gcc",), cc=None, header=True, capability=(8, 0)):
        if header:
            (tmp_path / "Python.h").touch()
        monkeypatch.delenv("CC", raising=False)
        if cc:
            monkeypatch.setenv("CC", cc)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(kernels, "find_spec", lambda name: name if triton else None)
        monkeypatch.setattr(kernels.shutil, "which", lambda name: name in compilers)
        monkeypatch.setattr(kernels.sysconfig, "get_path", lambda name: str(tmp_path))
        monkeypatch.setattr(kernels, "_triton_can_build", kernels._triton_can_build.__wrapped__)

    return fake


@pytest.mark.parametrize(
    "traits",
    [{}, {"capability": (12, 0)}, {"compilers": ["clang"]}, {"compilers": ["icx"], "cc": "icx"}],
    ids=str,
)
def test_a_complete_machine_fuses_on_its_gpu_only(machine, traits):
    machine(**traits)
    assert kernels.can_fuse(GPU)
    assert not kernels.can_fuse(torch.device("cpu"))


@pytest.mark.parametrize(
    "traits",
    [
        {"hip": "6.4"},
        {"triton": False},
        {"compilers": []},
        {"cc": "absent"},
        {"header": False},
        {"capability": (7, 5)},
    ],
    ids=str,
)
def test_any_other_machine_takes_the_torch_path(machine, traits):
    machine(**traits)
    assert not kernels.can_fuse(GPU)
    assert kernels.passes(GPU).__name__.endswith("tiled")
