from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

from ascgpu.solvers.gmm import fit_gmm
from ascgpu.solvers.kernels import FUSED_MULTIPLY_ADDS, tiled
from ascgpu.solvers.kmeans import kmeans
from ascgpu.solvers.linear import inner
from experiments.kernel_check import SHAPES, check
from tests.helpers import command
from tests.solvers.test_kmeans import blobs


@pytest.mark.parametrize("width,size", SHAPES)
def test_tiled_passes_equal_float64(width, size):
    check(tiled, width, size, torch.device("cpu"))


def test_products_survive_a_torch_without_its_private_operator(monkeypatch):
    """Or with one that takes other arguments."""
    a = torch.randn(300, 200, generator=torch.Generator().manual_seed(0))
    for operators in SimpleNamespace(), SimpleNamespace(_linear_pointwise=torch.ops.aten.mm):
        monkeypatch.setattr(torch.ops, "mkldnn", operators)
        torch.testing.assert_close(inner(a, a), a @ a.T)


@pytest.fixture
def quick_compiler(monkeypatch):
    """Neither changes whether a kernel builds, or its shared memory."""
    monkeypatch.setenv("DISABLE_PTXAS_OPT", "1")
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")


def compiled(name, constants, architecture, types):
    triton = pytest.importorskip("triton")
    kernel = getattr(import_module("ascgpu.solvers.kernels.programs"), name)
    options = {key: constants.pop(key) for key in {*constants} - {*kernel.arg_names}}
    types = types | dict.fromkeys(["K", "G", "S", "V", "MIXTURES"], "i32")
    types |= dict.fromkeys(["table", "ranges", "lengths"], "*i64")
    types |= {"active": "*i1", "old_active": "*i1"} | dict.fromkeys(constants, "constexpr")
    signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    return triton.compile(source, target, options | FUSED_MULTIPLY_ADDS)


@pytest.mark.usefixtures("quick_compiler")
@pytest.mark.parametrize("architecture,shared_kb", [(80, 163), (89, 99), (90, 227)])
@pytest.mark.parametrize("width,size", [(60, 16), (130, 512)])
@pytest.mark.parametrize(
    "name,stages,flags",
    [
        ("score_kernel", 1, {}),
        ("statistics_kernel", 2, {}),
        ("kmeans_kernel", 1, {"MEASURE": False}),
        ("kmeans_kernel", 1, {"MEASURE": True}),
    ],
)
def test_passes_compile_within_shared_memory(
    name, stages, flags, width, size, architecture, shared_kb
):
    pytest.importorskip("triton")
    constants = import_module("ascgpu.solvers.kernels.fused").blocks(size, width, stages) | flags
    assert compiled(name, constants, architecture, {}).metadata.shared <= shared_kb * 1024


@pytest.mark.parametrize("architecture", [80, 89, 90])
def test_the_float64_kernels_compile(architecture):
    pytest.importorskip("triton")
    parameters = ["weights", "means", "variances", "likelihood"]
    types = dict.fromkeys(["totals", *parameters, *(f"old_{p}" for p in parameters)], "*fp64")
    types |= {"regularisation": "fp32", "tolerance": "fp32"}
    adding = import_module("ascgpu.solvers.kernels.fused").ADDING
    for name, constants in ("m_step_kernel", {"D": 60, "BD": 128}), ("add_chunks_kernel", adding):
        assert compiled(name, constants, architecture, types).metadata.shared <= 99 * 1024


@pytest.fixture
def fused(triton_kernels):
    return import_module("ascgpu.solvers.kernels.fused")


@pytest.mark.cuda
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("width,size", SHAPES)
def test_tiled_passes_equal_float64_on_cuda(width, size, host):
    check(tiled, width, size, torch.device("cuda", 0), host)


@pytest.mark.cuda
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("width,size", SHAPES)
def test_triton_kernels_equal_float64(fused, width, size, host, real_gpu, monkeypatch):
    longest = 1100
    if not real_gpu:  # the interpreter is slow, so a sequence spans two chunks sooner
        monkeypatch.setattr(fused, "CHUNK", 80)
        longest, size = 90, min(size, 3) if host else size
    check(fused, width, size, torch.device("cuda", 0), host, longest)


@pytest.mark.cuda
def test_the_check_runs_as_a_command(fused, monkeypatch):
    monkeypatch.setattr("experiments.kernel_check.SHAPES", SHAPES[:1])
    assert "agree" in command("experiments.kernel_check", "cuda").ok().out


@pytest.mark.cuda
def test_the_solvers_work_on_the_triton_kernels(fused, monkeypatch):
    def solve(device):
        x = [blobs(0, 100, 3, 3).to(device), blobs(1, 50, 3, 3).to(device)]
        mixtures, history = fit_gmm(x, [3, 2])
        return mixtures.log_likelihood(x), history, kmeans(x, [2, 3], restarts=2).inertia

    monkeypatch.setattr(fused, "_WAVE_VALUES", 1)  # one launch for each chunk
    torch.testing.assert_close(
        solve("cuda"), solve("cpu"), rtol=1e-4, atol=1e-4, equal_nan=True, check_device=False
    )
