"""Factorisations of positive definite matrices, built from matrix products.

LAPACK's rounding varies with its number of threads, and it works through a batch on one. Here it
only sees blocks that are too small to share out.
"""

import torch
from torch import Tensor

from ascgpu.solvers.linear import batched_inner, inner

_LEAF = 16  # the largest order that LAPACK gets on a CPU
_PANEL = 256  # columns of a large factor that are found at a time on a CPU


def inverse_root(matrices: Tensor) -> Tensor:
    """The inverses W of the Cholesky factors of [N, N] or [L, N, N]: W.mT @ W inverts them."""
    if matrices.ndim == 2:
        return inverse_root(matrices[None])[0]
    order = matrices.shape[-1]
    if order <= _LEAF or not matrices.is_cpu:
        factors = torch.linalg.cholesky_ex(matrices, check_errors=matrices.is_cpu).L  # no wait
        identity = torch.eye(order, dtype=matrices.dtype, device=matrices.device)
        return torch.linalg.solve_triangular(factors, identity, upper=False)
    head, tail = slice(order // 2), slice(order // 2, None)
    root = matrices.new_zeros(matrices.shape)
    root[:, head, head] = upper = inverse_root(matrices[:, head, head])
    factor = batched_inner(matrices[:, tail, head], upper)
    remainder = matrices[:, tail, tail] - batched_inner(factor, factor)
    root[:, tail, tail] = lower = inverse_root(remainder)
    root[:, tail, head] = batched_inner(batched_inner(lower, factor.mT), upper.mT).neg_()
    return root


def orthonormal(rows: Tensor) -> Tensor:
    """Orthonormal rows with the span of [R, D]. One that depends on the others comes out near 0."""
    rows = rows.double()
    gram = inner(rows, rows)
    gram.diagonal().add_(1e-12 * gram.diagonal().max() + 1e-200)
    return inner(inverse_root(gram), rows.T).float()


class Cholesky:
    """The factor L of a positive definite [N, N] matrix, in panels of columns."""

    def __init__(self, matrix: Tensor) -> None:
        self._width = width = _PANEL if matrix.is_cpu else len(matrix)
        self._roots: list[Tensor] = []  # the inverses of L's diagonal blocks
        self._panels: list[Tensor] = []  # what lies below each of them
        for first in range(0, len(matrix), width):
            columns = matrix[first:, first : first + width].clone()
            for panel in self._panels:
                rest = panel[-len(columns) :]
                columns -= inner(rest, rest[:width])
            self._roots.append(inverse_root(columns[:width]))
            self._panels.append(inner(columns[width:], self._roots[-1]))

    def solve(self, right: Tensor) -> Tensor:
        """The X [N, C] for which matrix @ X is `right`."""
        solution = right.clone()
        blocks = solution.split(self._width)
        steps = list(zip(blocks, self._roots, self._panels, strict=True))
        for block, root, panel in steps:  # forward, through L
            block.copy_(inner(root, block.T))
            solution[len(solution) - len(panel) :] -= inner(panel, block.T)
        for block, root, panel in reversed(steps):  # and back, through L.T
            block -= inner(panel.T, solution[len(solution) - len(panel) :].T)
            block.copy_(inner(root.T, block.T))
        return solution
