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
    finished = python("-m", "experiments.kernel_check", "cpu", TRITON_INTERPRET="1").ok()
    assert finished.out.count("agree") == len(SHAPES)


def test_the_solvers_work_on_the_triton_kernels_with_a_gpus_loop():
    pytest.importorskip("triton")
    program = """
import torch
from ascgpu.solvers import gmm, kmeans
from ascgpu.solvers.kernels import fused
from tests.solvers.test_kmeans import blobs
x = [blobs(0, 150, 3, 3), blobs(1, 70, 3, 3)]
def solve():
    mixtures, history = gmm.fit_gmm(x, [3, 2])
    return mixtures.log_likelihood(x), history, kmeans.kmeans(x, [2, 3], restarts=2).inertia
expected = solve()
for module in gmm, kmeans:
    module.passes = lambda device: fused
    module.looks_at = lambda iteration, device: iteration % 8 == 7
fused._WAVE_VALUES = 1  # one launch for each chunk
torch.testing.assert_close(solve(), expected, rtol=1e-4, atol=1e-4, equal_nan=True)
"""
    python("-c", program, TRITON_INTERPRET="1").ok()


@pytest.mark.parametrize("architecture,shared_kb", [(80, 163), (89, 99), (90, 227)])
@pytest.mark.parametrize("width,size", [(60, 16), (130, 512)])
@pytest.mark.parametrize("name", ["score_kernel", "statistics_kernel", "kmeans_kernel"])
def test_kernels_compile_within_shared_memory(name, width, size, architecture, shared_kb):
    triton = pytest.importorskip("triton")
    fused = import_module("ascgpu.solvers.kernels.fused")
    kernel, constants = getattr(fused, name), fused.blocks(size, width)
    types = {"table": "*i64", "active": "*i1", "K": "i32", "G": "i32", "S": "i32"}
    types |= dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(
        kernel, {n: types.get(n, "*fp32") for n in kernel.arg_names}, constants
    )
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    assert triton.compile(source, target, fused.LAUNCH).metadata.shared <= shared_kb * 1024


@pytest.mark.cuda
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("passes", ["fused", "tiled"])
@pytest.mark.parametrize("width,size", SHAPES)
def test_passes_equal_float64_on_cuda(width, size, passes, host):
    module = import_module(f"ascgpu.solvers.kernels.{passes}")
    check(module, width, size, torch.device("cuda", 0), host)
