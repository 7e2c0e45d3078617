"""PCM to samples, framing, and spectra to mel bands, each in one pass over memory.

Their torch twins are `pcm.mix`, `spectrum._tapered_tiles` and `filters.mel`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ascgpu.solvers.kernels import FUSED_MULTIPLY_ADDS

LAUNCH = {"num_warps": 4, **FUSED_MULTIPLY_ADDS}
SAMPLES_A_PROGRAM = 1024
MEL_BLOCKS = {"FRAMES": 64, "BINS": 32, "BANDS": 64}


@triton.jit(do_not_specialize=["count"])
def mix_kernel(
    raw: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    CHANNELS: tl.constexpr,
    BYTES: tl.constexpr,
    IS_FLOAT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    frames = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = frames < count
    total = tl.zeros((BLOCK,), tl.float32)
    for channel in range(CHANNELS):
        sample = raw + (frames * CHANNELS + channel) * BYTES
        word = tl.zeros((BLOCK,), tl.int32)  # the sample fills its top bytes
        for place in tl.static_range(BYTES):
            word |= tl.load(sample + place, inside, 0).to(tl.int32) << (8 * (4 - BYTES + place))
        if IS_FLOAT:
            value = word.to(tl.float32, bitcast=True)
        else:
            value = word.to(tl.float32) * (1 / 2147483648)
        total += value * tl.load(weights + channel)
    tl.store(out + frames, total, inside)


@triton.jit(do_not_specialize=["earlier"])
def framing_kernel(
    samples: tl.tensor,
    table: tl.tensor,
    taper: tl.tensor,
    out: tl.tensor,
    earlier: tl.tensor,
    hop: tl.tensor,
    length: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    frame = tl.program_id(0).to(tl.int64)
    times = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    first, last = tl.load(table + 3 * frame + 1), tl.load(table + 3 * frame + 2)
    span = (last - first).to(tl.int32)
    start = (tl.load(table + 3 * frame) + (earlier + frame) * hop - first).to(tl.int32)
    mirrored = span - tl.abs(tl.abs(start + times) - span)
    inside = times < length
    values = tl.load(samples + first + mirrored, inside, 0.0) * tl.load(taper + times, inside, 0.0)
    tl.store(out + frame * size + times, values, times < size)


@triton.jit(do_not_specialize=["frame_count"])
def mel_kernel(
    spectra: tl.tensor,
    bank: tl.tensor,
    out: tl.tensor,
    frame_count: tl.tensor,
    bin_count: tl.tensor,
    band_count: tl.tensor,
    SQUARED: tl.constexpr,
    FRAMES: tl.constexpr,
    BINS: tl.constexpr,
    BANDS: tl.constexpr,
) -> None:
    frames = tl.program_id(0).to(tl.int64) * FRAMES + tl.arange(0, FRAMES)[:, None]
    bands = tl.program_id(1) * BANDS + tl.arange(0, BANDS)[None, :]
    total = tl.zeros((FRAMES, BANDS), tl.float32)
    for first in range(0, bin_count, BINS):
        bins = first + tl.arange(0, BINS)
        present = (frames < frame_count) & (bins[None, :] < bin_count)
        # One 64-bit load brings both parts of a complex number.
        both = tl.load(spectra + frames * bin_count + bins[None, :], present, 0)
        real = both.to(tl.int32).to(tl.float32, bitcast=True)
        imaginary = (both >> 32).to(tl.int32).to(tl.float32, bitcast=True)
        values = real * real + imaginary * imaginary
        if not SQUARED:
            values = tl.sqrt(values)
        used = (bins[:, None] < bin_count) & (bands < band_count)
        weights = tl.load(bank + bins[:, None] * band_count + bands, used, 0.0)
        total = tl.dot(values, weights, total, input_precision="tf32x3")  # one term is too coarse
    tl.store(
        out + frames * band_count + bands, total, (frames < frame_count) & (bands < band_count)
    )


def _on_device_of(tensor: Tensor) -> torch.cuda.device:
    return torch.cuda.device(tensor.device if tensor.is_cuda else -1)


def mix(raw: Tensor, weights: Tensor, is_float: bool) -> Tensor:
    """uint8 [N, frame_bytes] and each channel's weight [C] give float32 [N]."""
    out = weights.new_empty(len(raw))
    channels = len(weights)
    with _on_device_of(raw):
        mix_kernel[(triton.cdiv(len(raw), SAMPLES_A_PROGRAM),)](
            *(raw, weights, out, len(raw)),
            *(channels, raw.shape[1] // channels, is_float, SAMPLES_A_PROGRAM),
            **LAUNCH,
        )
    return out


def tapered_frames(
    samples: Tensor, table: Tensor, tile: range, hop: int, taper: Tensor, size: int
) -> Tensor:
    """[tile, size] frames. `table` [frames, 3] repeats each signal's row for each of its frames."""
    out = samples.new_empty(len(tile), size)
    with _on_device_of(samples):
        framing_kernel[len(out), triton.cdiv(size, SAMPLES_A_PROGRAM)](
            *(samples, table[tile.start :], taper, out),
            *(tile.start, hop, len(taper), size, SAMPLES_A_PROGRAM),
            **LAUNCH,
        )
    return out


def mel(spectra: Tensor, bank: Tensor, squared: bool) -> Tensor:
    """Complex [T, bins] and a filterbank [bins, bands] give [T, bands] of power or magnitude."""
    out = bank.new_empty(len(spectra), bank.shape[1])
    pairs = torch.view_as_real(spectra.contiguous()).flatten(1).view(torch.int64)
    grid = (
        triton.cdiv(len(out), MEL_BLOCKS["FRAMES"]),
        triton.cdiv(out.shape[1], MEL_BLOCKS["BANDS"]),
    )
    with _on_device_of(spectra):
        mel_kernel[grid](pairs, bank, out, len(out), *bank.shape, squared, **MEL_BLOCKS, **LAUNCH)
    return out
