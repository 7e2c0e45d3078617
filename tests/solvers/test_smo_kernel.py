"""The SVM's Triton kernel, against its twin in torch and against scikit-learn."""

from unittest import mock

import numpy as np
import pytest
import torch

from ascgpu.runtime import memory
from ascgpu.solvers import svm
from ascgpu.solvers.kernels import tiled
from ascgpu.solvers.svm import ConvergenceWarning, fit_svm
from tests.helpers import python
from tests.solvers.test_svm import assert_like_svc, points

triton = pytest.importorskip("triton")
fused = pytest.importorskip("ascgpu.solvers.kernels.fused")


def check_kernel(device):
    """With small blocks and short launches, so that a small problem needs several of each."""
    x, y = points((18, 7, 4))
    x[-1] = x[np.flatnonzero(y != y[-1])[0]]  # a duplicate with another label
    subsets, test = np.array([y >= 0, y == 0]), points((20, 20, 20), 1)[0]

    def fit(x, **settings):
        return fit_svm(torch.from_numpy(x).to(device), y, [2], [0.1], subsets, **settings)

    def fit_briefly(x):
        with pytest.warns(ConvergenceWarning, match="did not converge in 2 "):
            return fit(x, iterations=2)

    with mock.patch.object(svm, "passes", lambda device: tiled):
        twin, brief_twin = fit(x), fit_briefly(x)
    options = fused.smo_blocks(48) | {"BN": 32}
    with (
        mock.patch.object(svm, "passes", lambda device: fused),
        mock.patch.multiple(fused, _SMO_STEPS=tiled.SMO_ROUND, smo_blocks=lambda _: options),
    ):
        machines, brief = fit(x), fit_briefly(x)
        fit_briefly(np.full_like(x, np.nan))
    assert machines.converged
    assert machines.iterations > tiled.SMO_ROUND
    assert brief.iterations == 2
    torch.testing.assert_close((brief.dual, brief.bias), (brief_twin.dual, brief_twin.bias))
    for subset in range(2):  # in the second, pairs lack one class or both
        ours, theirs = (m.decision(torch.from_numpy(test), subset) for m in (machines, twin))
        torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
    assert_like_svc(machines.decision(torch.from_numpy(test))[0, 0].cpu(), x, y, test, 2, 0.1)


def test_the_kernel_equals_its_twin_and_svc_in_the_interpreter():
    imports = "import tests.solvers.quick_interpreter, tests.solvers.test_smo_kernel as t"
    python("-c", f"{imports}; t.check_kernel('cpu')", TRITON_INTERPRET="1").ok()


@pytest.mark.parametrize("architecture", [80, 89, 90])
@pytest.mark.parametrize("count", [32, 1000, 100_000])
def test_the_kernel_compiles_with_little_shared_memory(count, architecture, monkeypatch):
    if triton.knobs.runtime.interpret:
        pytest.skip("the interpreter has replaced the compiler")
    monkeypatch.setenv("DISABLE_PTXAS_OPT", "1")
    kernel, constants = fused.smo_program.smo_kernel, fused.smo_blocks(count)
    options = {key: constants.pop(key) for key in {*constants} - {*kernel.arg_names}}
    types = dict.fromkeys(["starts", "blocks", "steps"], "*i64")
    types |= {"tolerance": "fp32", "most_steps": "i32", "N": "i32"}
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    assert triton.compile(source, target, options).metadata.shared <= 1024


@pytest.mark.cuda
def test_the_kernel_equals_its_twin_and_svc_on_cuda():
    check_kernel("cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("size", [40, 400, 2100])
def test_each_size_of_the_kernel_equals_svc_on_cuda(size):
    if size > 40 and triton.knobs.runtime.interpret:
        pytest.skip("too many steps for the interpreter")
    (x, y), (test, _) = points((size, size)), points((200, 200), 1)
    machines = fit_svm(torch.from_numpy(x).cuda(), y, [1], [0.1])
    assert_like_svc(machines.decision(torch.from_numpy(test))[0, 0].cpu(), x, y, test, 1, 0.1)


@pytest.mark.cuda
def test_a_gram_matrix_that_the_gpu_cannot_hold_is_read_from_the_host():
    (x, y), (test, _) = points((70, 70)), points((50, 50), 1)
    with memory.limited_to(memory.Budget(gpu_gb=1e-6)):
        machines = fit_svm(torch.from_numpy(x).cuda(), y, [1], [0.1])
    assert_like_svc(machines.decision(torch.from_numpy(test))[0, 0].cpu(), x, y, test, 1, 0.1)
