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
from ascgpu.solvers.kernels import IMPOSSIBLE

SHAPES = (1, 1), (13, 3), (60, 16), (70, 17), (130, 70)  # values a frame, and components


def check(
    passes: ModuleType, width: int, size: int, device: torch.device, host: bool = False
) -> None:
    """With `host`, the frames stay on the CPU and are streamed."""
    random = torch.Generator().manual_seed(width)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=random).to(device)

    values = normal(1400, width) + 3
    values[1300:1333] = torch.nan  # in no sequence, so it must never be read
    lengths = np.array([1100 if size < 70 else 130, 1, 67, 50])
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
    steps = passes.kmeans_step(frames, shift, centres, live, True)

    def log2_densities(x: torch.Tensor, mixture: int) -> torch.Tensor:
        return torch.cat([x, x * x], 1) @ linear[mixture].double().T + bias[mixture]

    def close(found: torch.Tensor, expected: torch.Tensor) -> None:
        assert_close(found, expected, rtol=1e-4, atol=2e-3)

    for p, own in enumerate(frames):
        x = own.to(device).double() - shift[0]
        likelihoods = [(log2_densities(x, g) * math.log(2)).logsumexp(1).sum() for g in range(4)]
        close(scores[p], torch.stack(likelihoods) / math.log(2))
        x = own.to(device).double() - shift[p]
        logs = log2_densities(x, p) * math.log(2)
        sums = logs.softmax(1).T @ torch.cat([x, x * x, torch.ones_like(x[:, :1])], 1)
        close(statistics[p, :, :-1], sums * active[p])
        close(statistics[p, :, -1].sum(), logs.logsumexp(1).sum() / math.log(2) * active[p])
        for s in range(2):
            squared = (x[:, None] - centres[p, s]).square().sum(2).masked_fill(~live[p, s], 1e30)
            least, nearest = squared.min(1, keepdim=True)
            members = torch.zeros_like(squared).scatter_(1, nearest, 1) * live[p, s]
            columns = torch.cat([x, torch.ones_like(least), least, least.sqrt()], 1)
            found, expected = steps[p, s], members.T @ columns
            if s and size > 1:  # round-off may favour either twin
                found, expected = (torch.cat([t[:1] + t[-1:], t[1:-1]]) for t in (found, expected))
            assert_close(found, expected, rtol=1e-4, atol=1e-2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", type=torch.device)
    device = torch.empty(0, device=parser.parse_args().device).device
    torch.use_deterministic_algorithms(device.type == "cpu")  # fills new buffers with NaN
    fused = import_module("ascgpu.solvers.kernels.fused")
    for width, size in SHAPES:
        check(fused, width, size, device)
        print(f"Triton kernels agree with float64 at {width} values and {size} components")


if __name__ == "__main__":
    main()
