from importlib import import_module

import pytest
import torch

from ascgpu.solvers.kernels import tiled
from experiments.kernel_check import SHAPES, check
from tests.helpers import python


@pytest.mark.parametrize("width,size", SHAPES)
def test_tiled_passes_equal_float64(width, size):
    check(tiled, width, size, torch.device("cpu"))


def test_triton_kernels_equal_float64_in_the_interpreter():
    pytest.importorskip("triton")
    program = "import tests.solvers.quick_interpreter, experiments.kernel_check as k; k.main()"
    finished = python("-c", program, "cpu", TRITON_INTERPRET="1").ok()
    assert finished.out.count("agree") == len(SHAPES)


def test_the_solvers_work_on_the_triton_kernels_with_a_gpus_loop():
    pytest.importorskip("triton")
    program = """
import torch
import tests.solvers.quick_interpreter
from ascgpu.solvers import gmm, kmeans
from ascgpu.solvers.kernels import fused
from tests.solvers.test_kmeans import blobs
x = [blobs(0, 100, 3, 3), blobs(1, 50, 3, 3)]
def solve():
    mixtures, history = gmm.fit_gmm(x, [3, 2])
    return mixtures.log_likelihood(x), history, kmeans.kmeans(x, [2, 3], restarts=2).inertia
expected = solve()
for module in gmm, kmeans:
    module.passes = lambda device, dtype: fused
    module.checks_convergence = lambda iteration, device: iteration % 8 == 7
fused._WAVE_VALUES = 1  # one launch for each chunk
torch.testing.assert_close(solve(), expected, rtol=1e-4, atol=1e-4, equal_nan=True)
"""
    python("-c", program, TRITON_INTERPRET="1").ok()


@pytest.fixture
def quick_compiler(monkeypatch):
    """Neither changes whether a kernel builds, or its shared memory."""
    monkeypatch.setenv("DISABLE_PTXAS_OPT", "1")
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")


def compiled(name, constants, architecture, types):
    triton = pytest.importorskip("triton")
    kernel = getattr(import_module("ascgpu.solvers.kernels.programs"), name)
    options = {key: constants.pop(key) for key in ("num_warps", "num_stages") if key in constants}
    types = types | dict.fromkeys(["K", "G", "S", "V", "MIXTURES"], "i32")
    types |= dict.fromkeys(["table", "ranges", "lengths"], "*i64")
    types |= {"active": "*i1", "old_active": "*i1"} | dict.fromkeys(constants, "constexpr")
    signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    return triton.compile(source, target, options)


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


@pytest.mark.cuda
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("passes", ["fused", "tiled"])
@pytest.mark.parametrize("width,size", SHAPES)
def test_passes_equal_float64_on_cuda(width, size, passes, host):
    module = import_module(f"ascgpu.solvers.kernels.{passes}")
    check(module, width, size, torch.device("cuda", 0), host)
