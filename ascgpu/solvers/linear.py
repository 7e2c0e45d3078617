"""Products, powers and row maxima, each by the fastest route on its device.

On a CPU they are also arranged so that the number of threads does not change their rounding.
"""

from contextlib import suppress

import torch
from torch import Tensor
from torch.nn.functional import pad

from ascgpu.parallel import cores

_HAS_ONEDNN = (
    torch.backends.cpu.get_cpu_capability().startswith("AVX")
    and torch.backends.mkldnn.is_available()
)
# torch's `@` calls MKL, which runs at half speed on AMD's AVX-512 cores. oneDNN does not.
_PREFER_ONEDNN = _HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX512"
_THIN = 16  # with fewer rows, MKL rounds in one way on one thread and in another on two
_SMALL = 1 << 20  # multiplications: not worth sharing out, nor a oneDNN kernel for their shape
_WORTH_A_CALL = 1 << 24  # multiplications, from which oneDNN's lack of batches costs little
_GRAIN = 32768  # the fewest values for which torch takes another thread
_VECTOR = 32  # values that torch's elementwise loops take at a time, at most


def inner(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`: [M, K] and [N, K] give [M, N]."""
    if not a.is_cpu:
        return a @ b.T
    if a.numel() * len(b) < _SMALL:
        return batched_inner(a[None], b[None])[0]
    if (
        (_PREFER_ONEDNN or (_HAS_ONEDNN and len(a) < _THIN))
        and a.dtype == torch.float32
        and (b.is_contiguous() or b.T.is_contiguous())
    ):
        # The public ways to oneDNN (`to_mkldnn`, a 1 × 1 convolution) slow a ridge by 6% or more.
        # This one is private, so a later torch may drop it or change its arguments.
        with suppress(AttributeError, RuntimeError):
            return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return a @ b.T


def _filled_up(batch: Tensor, count: int) -> Tensor:
    """[count, M, K] that starts with [L, M, K], in the same layout."""
    if len(batch) == 1 or batch.stride(0) == 0:
        return batch[:1].expand(count, -1, -1)
    if batch.stride(2) != 1:
        return _filled_up(batch.mT, count).mT
    return torch.cat([batch, batch[:1].expand(count - len(batch), -1, -1)])


def batched_inner(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """`a @ b.mT`: [L, M, K] and [L, N, K] give [L, M, N]."""
    if not a.is_cpu:
        return torch.bmm(a, b.mT, out=out)
    large = a.shape[1] * b.shape[1] * b.shape[2] >= _WORTH_A_CALL
    if large and _PREFER_ONEDNN and a.dtype == torch.float32:
        return torch.stack([inner(left, right) for left, right in zip(a, b, strict=True)], out=out)
    # MKL's rounding varies in three cases, which are avoided here: for a single column, for lanes
    # that do not start at a multiple of 16 bytes, and when it has threads to spare.
    (count, rows, depth), columns = a.shape, b.shape[1]
    if columns == 1:
        b = torch.cat([b, b], 1)
    if (rows * b.shape[1]) % 4 or (rows < 4 and depth % 4):
        a = pad(a, (0, 0, 0, -rows % 4))
    if count < cores():
        a, b = _filled_up(a, cores()), _filled_up(b, cores())
    if (len(a), a.shape[1], b.shape[1]) == (count, rows, columns):
        return torch.bmm(a, b.mT, out=out)
    products = torch.bmm(a, b.mT)[:count, :rows, :columns]
    return products.contiguous() if out is None else out.copy_(products)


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
