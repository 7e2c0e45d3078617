"""The Triton kernels that `fused` launches.

A program walks one chunk of one sequence and writes its own partial sums, so there are no atomics
and a result is the same on every run. Products use three TF32 terms, because one is too coarse for
the expanded square. Rows, components and dimensions go in blocks of BN, BK and BD. Where one block
holds a whole model (`WHOLE`), it is loaded before the loop, and each frame is loaded once.

`table` has a row for each chunk: its sequence, its first row in `x`, and its length.
"""

from ascgpu.solvers.kernels.programs.blocks import add_chunks_kernel
from ascgpu.solvers.kernels.programs.gmm import m_step_kernel, score_kernel, statistics_kernel
from ascgpu.solvers.kernels.programs.kmeans import kmeans_kernel

__all__ = [
    "add_chunks_kernel",
    "kmeans_kernel",
    "m_step_kernel",
    "score_kernel",
    "statistics_kernel",
]
