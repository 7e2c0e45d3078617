"""Muon (Jordan et al., 2024): Nesterov's momentum, with each matrix's update made orthogonal.

Torch's own always multiplies in bfloat16, which on a CPU without it takes longer than all the rest
of a training step. This one also takes matrices of one shape together.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from ascgpu.runtime.devices import has_bfloat16

_MOMENTUM, _ITERATIONS = 0.9, 4
_A, _B, _C = 3.4445, -4.7750, 2.0315  # of the polynomial that moves singular values toward 1


def _orthogonalised(matrices: Tensor) -> Tensor:
    """[matrices, rows, columns], roughly, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x = matrices.bfloat16() if has_bfloat16(matrices.device) else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return x


class Muon(Optimizer):
    def __init__(self, matrices: Sequence[Tensor], rate: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            if not (state := self.state[matrices[0]]):
                state["momenta"] = torch.zeros_like(gradients)
            momenta = state["momenta"].lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalised(gradients.lerp_(momenta, _MOMENTUM))
            size = rate * math.sqrt(max(1, updates.shape[1] / updates.shape[2]))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * group["weight_decay"]).sub_(update, alpha=size)
