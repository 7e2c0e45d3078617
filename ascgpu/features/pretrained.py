"""The last hidden states of a pretrained network: AST, CLAP, Whisper or wav2vec 2.0."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import soxr
import torch
from torch import Tensor

from ascgpu.core.errors import UserError
from ascgpu.core.frames import Frames, upload
from ascgpu.core.settings import Text
from ascgpu.features import checkpoints
from ascgpu.features.base import Feature
from ascgpu.features.encoders import Encoder, load

_CPU_BATCH, _GPU_BATCH = 20, 320  # seconds of padded audio, which bound the network's memory
_SPARE = 0.01  # seconds that are dropped sooner than given one more window


@dataclass(frozen=True, kw_only=True)
class Pretrained(Feature):
    """Making one fills in the weights' revision and hash, or checks the hash if it is given.

    So caches and saved models, which hold a feature's fields, are tied to the weights. Downloading
    is a method and no field, because a model file can set any field.
    """

    model: Text = "laion/clap-htsat-fused"  # a name on huggingface.co, or a folder
    revision: Text | None = None  # of a name: a branch, tag or commit
    hash: Text | None = None
    trim: bool = False  # Whisper only: do not pad a clip to 30 s
    reach = 0  # every frame depends on its whole window, so dropping neighbours gains nothing
    libraries = ("transformers",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hash:
            checkpoint = checkpoints.matching(self.model, self.revision, self.hash)
        else:
            try:
                checkpoint = checkpoints.named(self.model, self.revision)
            except checkpoints.NotDownloaded:
                return
            object.__setattr__(self, "model", checkpoint.name)
            object.__setattr__(self, "revision", checkpoint.revision)
            object.__setattr__(self, "hash", checkpoint.hash)
        if self.trim and checkpoint.architecture != "whisper":
            raise UserError(f"trim would be ignored: it is for Whisper, and {self.model} is none.")

    def downloaded(self) -> Pretrained:
        """The same feature, after fetching its weights from huggingface.co if they are not here."""
        if not self.hash:
            checkpoints.download(self.model, self.revision)
        return replace(self)

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        if not self.hash:
            checkpoints.named(self.model, self.revision)  # which says how to get the weights
            raise UserError(f"{self.model} came after this feature was made: use .downloaded().")
        checkpoint = checkpoints.matching(self.model, self.revision, self.hash)
        encoder = load(checkpoint, signals.values.device, self.trim)
        return embed(encoder, signals, rate)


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
