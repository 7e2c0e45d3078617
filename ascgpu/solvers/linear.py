"""Products, distances and row maxima, each by the fastest route on its device."""

import torch
from torch import Tensor

# torch's `@` calls MKL, which runs at half speed on AMD's AVX-512 cores. oneDNN does not.
_ONEDNN = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_WORTH_A_KERNEL = 1 << 20  # multiplications; oneDNN compiles a kernel for each new shape


def inner(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`: [M, K] and [N, K] give [M, N]."""
    if (
        _ONEDNN
        and a.is_cpu
        and a.dtype == torch.float32
        and a.numel() * len(b) >= _WORTH_A_KERNEL
        and (b.is_contiguous() or b.T.is_contiguous())
    ):
        return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return a @ b.T


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """[M, D] and [N, D] give [M, N]. Centre both first: the square is expanded."""
    products = inner(a * -2, b)
    return products.add_(a.square().sum(1)[:, None]).add_(b.square().sum(1)).clamp_(min=0)


def argmax(values: Tensor) -> Tensor:
    """[P, n] gives [P, 1]. NumPy's is vectorised; torch's, on a CPU, is not."""
    if values.is_cpu:
        return torch.from_numpy(values.numpy().argmax(1, keepdims=True))
    return values.argmax(1, keepdim=True)
