"""The fingerprint by which duplicates of a sound are found. No system learns from it.

Different recordings of a steady sound have one spectrum, so the spectrum cannot show a duplicate.
What does is how the balance between neighbouring bands happens to move in time. That is the same at
any gain and through any fixed filter, and its slow part survives codecs and their delays.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, upload
from ascgpu.data.splits.duplicates import BANDS, TIMBRE_BANDS, WAVES, WIDTH
from ascgpu.features.filters import row_products
from ascgpu.features.views import Summary, one_row_each
from ascgpu.solvers.linear import batched_inner

_MOST_FRAMES = 512  # from the middle of a longer clip
_TIMBRE_FRAMES = 96
_AUDIBLE = 7.0, 11.0  # nats below the loudest frame between which a frame stops counting


@lru_cache(16)
def _pooling(bands: int, count: int, device: torch.device) -> Tensor:
    """[bands, count] weights that average neighbouring bands, or repeat them if they are few."""
    covered = np.clip(np.linspace(0, bands, count + 1) - np.arange(bands)[:, None], 0, 1)
    return upload((np.diff(covered) * count / bands).astype(np.float32), device)


def _pooled(frames: Tensor, count: int) -> Tensor:
    """[clips, T, bands] gives [clips, T, count]."""
    pooling = _pooling(frames.shape[2], count, frames.device)
    return row_products(frames.flatten(0, 1).contiguous(), pooling).view(len(frames), -1, count)


def _unit(values: Tensor) -> Tensor:
    return values / (values.square().sum(1, keepdim=True).sqrt_() + 1e-4)


def _movement(frames: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """From [clips, T, bands] and the mask [clips, T]: unit vectors, and the frames that count."""
    bands, device = frames.shape[2], frames.device
    used = min(bands, max(BANDS, bands * BANDS // 40))
    low = _pooled(frames[:, :, :used], BANDS)
    # Near-silence takes no time, as a codec or a lower gain changes how much of it there is.
    level = low.amax(2).masked_fill_(~present, -torch.inf)
    depth = level.amax(1, keepdim=True) - level
    weights = ((_AUDIBLE[1] - depth) / (_AUDIBLE[1] - _AUDIBLE[0])).clamp_(0, 1)
    elapsed = weights.cumsum(1)
    counted = elapsed[:, -1:]
    phase = torch.pi * (elapsed - weights / 2) / counted
    orders = torch.arange(1.0, WAVES + 1, device=device)[:, None]
    taper = (weights * phase.sin().abs_().sqrt_())[:, None]  # the ends depend on the framing
    waves = taper * (orders * phase[:, None]).cos_()  # [clips, waves, T]
    waves -= taper * (waves.sum(2, keepdim=True) / taper.sum(2, keepdim=True))
    # Differences between bands drop what all bands share, such as a fade or the shape of a bark.
    balance = batched_inner(waves, low.mT).diff(dim=2) * orders.sqrt() / counted[:, None]
    return _unit(_unit(balance).flatten(1)), counted


def _of_like_lengths(clips: Frames, size: int) -> Tensor:
    """[clips, WIDTH], of clips whose frames that count are padded to `size`."""
    device, taken = clips.values.device, np.minimum(clips.lengths, _MOST_FRAMES)
    middle = Frames(clips.values, clips.starts + (clips.lengths - taken) // 2, taken).dense(size)
    starts, lengths = upload(np.stack([clips.starts, clips.lengths]), device)[..., None]
    movement, counted = middle.new_zeros(len(clips), WAVES * (BANDS - 1) + 1).tensor_split([-1], 1)
    if clips.width >= BANDS // 2 and size > 2:
        movement, counted = _movement(middle, torch.arange(size, device=device) < lengths)
    samples = min(size, _TIMBRE_FRAMES)
    spread = clips.take(starts + torch.arange(samples, device=device) * lengths // samples)
    pooled = _pooled(spread, TIMBRE_BANDS)
    means = pooled.mean(1)
    sway = (pooled - means[:, None]).square_().mean(1).sqrt_().view(len(clips), -1, 2).mean(2)
    by_time, by_band = (torch.arange(1.0, n + 1, device=device).sin() for n in (size, clips.width))
    checksum = ((by_time[:, None] * middle).sum(1) * by_band).sum(1, keepdim=True) + lengths
    return torch.cat([movement, means, sway, counted, checksum], 1)


def fingerprints(clips: Frames) -> Tensor:
    """[clips, WIDTH], from log-mels. Padding depends on a clip's own length alone."""
    sizes = 1 << np.ceil(np.log2(np.minimum(clips.lengths, _MOST_FRAMES))).astype(int)
    prints = clips.values.new_empty(len(clips), WIDTH)
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        prints[upload(alike, prints.device)] = _of_like_lengths(clips.select(alike), size)
    return prints


@dataclass(frozen=True)
class Fingerprint(Summary):
    def summarise_batch(self, clips: Frames) -> Frames:
        return one_row_each(fingerprints, clips)
