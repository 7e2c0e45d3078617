"""Check the passes over frames against plain float64 formulas, at awkward sizes.

On `cpu` the Triton kernels run in Triton's interpreter: set TRITON_INTERPRET=1.
"""

import argparse
import math
from importlib import import_module
from types import ModuleType

import numpy as np
import torch
from torch.testing import assert_close

from ascgpu.core.frames import Frames
from ascgpu.solvers.densities import IMPOSSIBLE, EmState

SHAPES = (1, 1), (13, 3), (60, 16), (70, 17), (130, 70)  # values a frame, and components


def check(
    passes: ModuleType,
    width: int,
    size: int,
    device: torch.device,
    host: bool = False,
    longest: int = 1100,
) -> None:
    """With `host`, the frames stay on the CPU and are streamed. `longest` is at most 1290."""
    random = torch.Generator().manual_seed(width)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=random).to(device)

    values = normal(1400, width) + 3
    values[1300:1333] = torch.nan  # in no sequence, so it must never be read
    lengths = np.array([longest, 1, 37, 20])
    frames = Frames(values.cpu() if host else values, np.array([5, 1299, 1333, 0]), lengths)
    shift, counts = normal(4, width) + 3, np.array([size, size, max(1, size - 2), size])
    used = torch.as_tensor(np.arange(size) < counts[:, None], device=device)
    active = torch.tensor([True, True, True, False], device=device)
    linear = torch.cat([normal(4, size, width), -normal(4, size, width).abs()], 2) / width**0.5
    bias = normal(4, size).masked_fill(~used, IMPOSSIBLE)
    centres = normal(4, 2, size, width)
    centres[:, 1, -1] = centres[:, 1, 0]  # a frame must count for only one of these twins
    live = (used & active[:, None])[:, None].repeat(1, 2, 1)
    live[1, 0] = False

    statistics = passes.gmm_statistics(frames, shift, linear, bias, counts, active)
    scores = passes.gmm_scores(frames, shift[0], linear, bias)
    shared = passes.gmm_statistics(
        frames, shift[:1], linear[:1], bias[:1], np.full(4, size), active, torch.float32
    )
    steps = torch.cat(
        [passes.kmeans_step(frames, shift, centres, live, m) for m in (False, True)], 3
    )

    def log2_densities(x: torch.Tensor, mixture: int) -> torch.Tensor:
        return torch.cat([x, x * x], 1) @ linear[mixture].double().T + bias[mixture]

    def close(actual: torch.Tensor, expected: torch.Tensor) -> None:
        assert_close(actual, expected, rtol=1e-4, atol=2e-3)

    for p, sequence in enumerate(frames):
        x = sequence.to(device).double() - shift[0]
        likelihoods = [(log2_densities(x, g) * math.log(2)).logsumexp(1).sum() for g in range(4)]
        close(scores[p], torch.stack(likelihoods) / math.log(2))
        for totals, mixture in (shared[p].double(), 0), (statistics[p], p):
            x = sequence.to(device).double() - shift[mixture]
            logs = log2_densities(x, mixture) * math.log(2)
            sums = logs.softmax(1).T @ torch.cat([x, x * x, torch.ones_like(x[:, :1])], 1)
            close(totals[:, :-1], sums * active[p])
            close(totals[:, -1].sum(), logs.logsumexp(1).sum() / math.log(2) * active[p])
        for s in range(2):
            squared = (x[:, None] - centres[p, s]).square().sum(2).masked_fill(~live[p, s], 1e30)
            least, nearest = squared.min(1, keepdim=True)
            members = torch.zeros_like(squared).scatter_(1, nearest, 1) * live[p, s]
            ones = torch.ones_like(least)
            columns = torch.cat([x, ones, least, least.sqrt(), ones], 1)
            actual, expected = steps[p, s], members.T @ columns
            if s and size > 1:  # round-off may favour either twin
                actual, expected = (
                    torch.cat([t[:1] + t[-1:], t[1:-1]]) for t in (actual, expected)
                )
            assert_close(actual, expected, rtol=1e-4, atol=1e-2)
    _check_m_step(passes, width, min(size, 3), device)


def _check_m_step(passes: ModuleType, width: int, size: int, device: torch.device) -> None:
    """Three problems: one goes on, one converges, and one is at rest. Each starves a component."""
    random = torch.Generator().manual_seed(width)

    def uniform(*shape: int) -> torch.Tensor:
        return 0.5 + torch.rand(shape, generator=random, dtype=torch.float64).to(device)

    size += 1
    mass, means, spreads = 9 * uniform(3, size, 1), uniform(3, size, width), uniform(3, size, width)
    mass[:, -1] = 1e-4
    lengths, likelihood = torch.tensor([30, 40, 50], device=device), -uniform(3)
    last = torch.zeros_like(mass)
    last[:, 0, 0] = likelihood * lengths / math.log(2)
    totals = torch.cat([mass * means, mass * (spreads + means**2), mass, last], 2)
    old = EmState(
        uniform(3, size),
        uniform(3, size, width),
        uniform(3, size, width),
        uniform(3, size, 2 * width).float(),
        uniform(3, size).float(),
        likelihood + likelihood.new_tensor([2e-3, 5e-4, 1]),
        torch.tensor([True, True, False], device=device),
    )
    new = passes.gmm_m_step(totals, old, lengths, 0.25, 1e-3)

    assert new.active.tolist() == [True, False, False]
    assert_close(new.likelihood, likelihood.where(old.active, torch.nan), equal_nan=True)
    assert not new.weights[:2, -1].any()
    expected = mass[..., 0] / lengths[:, None], means, spreads + 0.25
    for actual, updated, resting in zip(new[:3], expected, old[:3], strict=True):
        assert_close(actual[:2, :-1], updated[:2, :-1])
        assert torch.equal(actual[2], resting[2])
    x = uniform(width)
    logs = torch.distributions.Normal(new.means, new.variances.sqrt()).log_prob(x).sum(2)
    densities = ((logs + new.weights.log()) / math.log(2)).clamp(min=IMPOSSIBLE)
    assert_close(
        new.linear.double() @ torch.cat([x, x * x]) + new.bias, densities, rtol=1e-5, atol=1e-4
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    device = torch.empty(0, device=parser.parse_args().device).device
    torch.set_deterministic_debug_mode(2 * (device.type == "cpu"))  # fills new buffers with NaN
    fused = import_module("ascgpu.solvers.kernels.fused")
    longest = 1100
    if device.type == "cpu":  # the interpreter is slow, so a sequence spans two chunks sooner
        vars(fused)["CHUNK"], longest = 80, 90
    for width, size in SHAPES:
        check(fused, width, size, device, longest=longest)
        print(f"Triton kernels agree with float64 at {width} values and {size} components")


if __name__ == "__main__":
    main()
