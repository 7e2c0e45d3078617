"""torchaudio's filterbanks and DCT, and deltas."""

import threading
import warnings
from functools import lru_cache

import torch
from torch import Tensor

from ascgpu.core.errors import UserError

_BANDS_A_BLOCK = 16
_warnings_in_use = threading.Lock()  # `catch_warnings` is not thread-safe


@lru_cache(64)
def _mel_blocks(
    bins: int, bands: int, rate: int, scale: str, device: torch.device
) -> list[tuple[slice, Tensor]]:
    """The filterbank is mostly zeros: a few groups of bands, each with only the bins it covers."""
    from torchaudio.functional import melscale_fbanks

    norm = "slaney" if scale == "slaney" else None
    with _warnings_in_use, warnings.catch_warnings(), torch.device("cpu"):
        warnings.simplefilter("ignore")  # a band without a bin is only a constant column
        bank = melscale_fbanks(bins, 0.0, rate // 2, bands, rate, norm, scale)
    blocks = []
    for group in bank.split(_BANDS_A_BLOCK, 1):
        used = group.any(1).nonzero()[:, 0].tolist() or [0]
        span = slice(used[0], used[-1] + 1)
        blocks.append((span, group[span].T.contiguous().to(device)))
    return blocks


def mel(spectra: Tensor, bands: int, rate: int, scale: str) -> Tensor:
    """[..., bins] gives [..., bands]: unit peaks on the `htk` scale, unit areas on `slaney`."""
    blocks = _mel_blocks(spectra.shape[-1], bands, rate, scale, spectra.device)
    columns = spectra.flatten(0, -2).T  # twice as fast as the same product untransposed
    energies = torch.cat([weights @ columns[span] for span, weights in blocks])
    return energies.T.contiguous().view(*spectra.shape[:-1], bands)


@lru_cache(64)
def dct(count: int, size: int, device: torch.device) -> Tensor:
    """The first `count` orthonormal DCT-II vectors: [size, count]."""
    from torchaudio.functional import create_dct

    if count > size:
        raise UserError(f"Cannot take {count} coefficients of {size} bands: lower coefficients.")
    with torch.device("cpu"):
        return create_dct(count, size, "ortho").contiguous().to(device)


@lru_cache(16)
def _ramp(reach: int, gain: float, device: torch.device) -> Tensor:
    return (gain * torch.arange(-reach, reach + 1.0, device=device))[:, None, None]


def delta(values: Tensor, reach: int, gain: float = 1.0) -> Tensor:
    """gain · Σ m·values[t + m] over m = -reach…reach, with edges replicated: [..., T, V]."""
    padded = torch.cat([values[..., :1, :]] * reach + [values] + [values[..., -1:, :]] * reach, -2)
    shifted = padded.unfold(-2, values.shape[-2], 1).mT  # [..., 2·reach + 1, T, V]
    terms = torch.mul(
        shifted, _ramp(reach, gain, values.device), out=values.new_empty(shifted.shape)
    )
    return terms.sum(-3)
