"""Clips of any rate and length through an encoder: resampled, cut into windows, and batched."""

from collections import defaultdict

import numpy as np
import soxr
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, upload
from ascgpu.features.transforms.encoders import Encoder

_CPU_BATCH, _GPU_BATCH = 20, 320  # seconds of padded audio, which bound the network's memory
_SPARE = 0.01  # seconds that are dropped sooner than given one more window


def _resampled(signals: Frames, rate: int, wanted_rate: int) -> list[Tensor]:
    """[samples] for each clip, by the resampler that reading uses."""
    if rate == wanted_rate:
        return [signal[:, 0] for signal in signals]
    on_host = signals.with_values(signals.values.cpu())
    clips = (soxr.resample(signal[:, 0].numpy(), rate, wanted_rate) for signal in on_host)
    return [upload(clip, signals.values.device) for clip in clips]


def _windows(clip: Tensor, encoder: Encoder) -> list[Tensor]:
    """As few as possible, and of one length, so that none is a mere remnant."""
    count = max(1, -(-(len(clip) - round(_SPARE * encoder.rate)) // encoder.window))
    return [*clip[: count * encoder.window].tensor_split(count)]


@torch.no_grad()
def embed(encoder: Encoder, signals: Frames, rate: int) -> Frames:
    """Sequences of samples [L, 1] give sequences of frames."""
    by_clip = [_windows(clip, encoder) for clip in _resampled(signals, rate, encoder.rate)]
    windows = [window for of_clip in by_clip for window in of_clip]
    alike = defaultdict(list)
    for place, window in enumerate(windows):
        alike[encoder.padded_length(len(window))].append(place)

    budget = encoder.rate * (_CPU_BATCH if signals.values.is_cpu else _GPU_BATCH)
    frames: dict[int, Tensor] = {}
    for length, places in alike.items():
        size = max(1, budget // length)
        for first in range(0, len(places), size):
            batch = places[first : first + size]
            for place, rows in zip(batch, encoder([windows[p] for p in batch]), strict=True):
                # A copy, which lets go of the padding's frames.
                frames[place] = rows[: encoder.frame_count(len(windows[place]))].clone()

    ordered = [frames[place] for place in range(len(windows))]
    owners = np.repeat(np.arange(len(by_clip)), [*map(len, by_clip)])
    return Frames.packed(torch.cat(ordered), np.bincount(owners, [*map(len, ordered)]))
