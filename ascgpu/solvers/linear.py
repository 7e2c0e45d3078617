"""Products, powers and row maxima, each by the fastest route on its device.

On a CPU they are also arranged so that the number of threads does not change their rounding.
"""

import torch
from torch import Tensor

from ascgpu.parallel import cores

# torch's `@` calls MKL, which runs at half speed on AMD's AVX-512 cores. oneDNN does not.
_ONEDNN = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_WORTH_A_KERNEL = 1 << 20  # multiplications; oneDNN compiles a kernel for each new shape
_WORTH_A_CALL = 1 << 24  # multiplications, from which oneDNN's lack of batches costs little
_GRAIN = 32768  # the fewest values for which torch takes another thread
_VECTOR = 32  # values that torch's elementwise loops take at a time, at most


def _suits_onednn(a: Tensor) -> bool:
    return _ONEDNN and a.is_cpu and a.dtype == torch.float32


def inner(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`: [M, K] and [N, K] give [M, N]."""
    if (
        _suits_onednn(a)
        and a.numel() * len(b) >= _WORTH_A_KERNEL
        and (b.is_contiguous() or b.T.is_contiguous())
    ):
        return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return a @ b.T


def batched_inner(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """`a @ b.mT`: [L, M, K] and [L, N, K] give [L, M, N]."""
    if _suits_onednn(a) and a.shape[1] * b.shape[1] * b.shape[2] >= _WORTH_A_CALL:
        return torch.stack([inner(left, right) for left, right in zip(a, b, strict=True)], out=out)
    return torch.bmm(a, b.mT, out=out)


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """[M, D] and [N, D] give [M, N]. Centre both first: the square is expanded."""
    products = inner(a * -2, b)
    return products.add_(a.square().sum(1)[:, None]).add_(b.square().sum(1)).clamp_(min=0)


def exp2_(values: Tensor) -> Tensor:
    """2 ** values in place, for a contiguous tensor. Results stay far above the denormals.

    Those are slow on many CPUs. torch rounds the last few values of each thread's share in another
    way, so the shares are made whole vectors.
    """
    values.clamp_(min=-80 if values.dtype == torch.float32 else -800)
    count, threads = values.numel(), cores()
    spare = count % (_VECTOR * threads if count >= _GRAIN * threads else _GRAIN)
    if not values.is_cpu or spare in (0, count):
        return values.exp2_()
    for part in values.view(-1).split([count - spare, spare]):
        part.exp2_()
    return values


def argmax(values: Tensor) -> Tensor:
    """[P, n] gives [P, 1]. NumPy's is vectorised; torch's, on a CPU, is not."""
    if values.is_cpu:
        return torch.from_numpy(values.numpy().argmax(1, keepdims=True))
    return values.argmax(1, keepdim=True)
