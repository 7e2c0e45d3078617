"""What a pretrained network makes of a sound: AST, CLAP, Whisper or wav2vec 2.0."""

import math
import os
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
import soxr
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ascgpu.core.errors import UserError
from ascgpu.core.frames import Frames
from ascgpu.core.settings import INSTANCE, Positive, Text
from ascgpu.features import checkpoints
from ascgpu.features.base import Feature
from ascgpu.features.clap import Clap, ClapTower, FormerClap
from ascgpu.features.encoders import Ast, Encoder, TrimmedWhisper, Wav2Vec2, Whisper
from ascgpu.features.loading import load
from ascgpu.features.views import Pooled, Summary

_CPU_BATCH, _GPU_BATCH = 20, 320  # seconds of padded audio, which bound the network's memory
_SPARE = 0.01  # seconds that are dropped sooner than given one more window
_ENCODERS: dict[str, type[Encoder]] = {
    "audio-spectrogram-transformer": Ast,
    "clap": Clap,
    "clap_audio_model": ClapTower,
    "wav2vec2": Wav2Vec2,
    "whisper": Whisper,
}


@dataclass(frozen=True, kw_only=True)
class Pretrained(Feature):
    """Making one fills in the weights' revision and hash, or checks the hash if it is given.

    So caches and saved models, which hold a feature's fields, are tied to the weights. Downloading
    is a method and no field, because a model file can set any field.
    """

    model: Text = checkpoints.CLAP  # a name on huggingface.co, or a folder
    revision: Text | None = None  # of a name: a branch, tag or commit
    hash: Text | None = None
    trim: bool = False  # Whisper only: do not pad a clip to 30 s
    reach: ClassVar[int] = -1  # every frame depends on its whole window, so none is worth dropping
    libraries = ("transformers",)
    version = 2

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

    @property
    def checkpoint(self) -> checkpoints.Checkpoint:
        if not self.hash:
            checkpoints.named(self.model, self.revision)  # which says how to get the weights
            raise UserError(f"{self.model} came after this feature was made: use .downloaded().")
        return checkpoints.matching(self.model, self.revision, self.hash)

    @property
    def _encoder(self) -> type[Encoder]:
        return TrimmedWhisper if self.trim else _ENCODERS[self.checkpoint.architecture]

    def encoder_on(self, device: torch.device) -> Encoder:
        return load(self.checkpoint, self._encoder, device)  # type: ignore[arg-type]

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        return embed(self.encoder_on(signals.values.device), signals, rate)


@dataclass(frozen=True, kw_only=True)
class FormerPretrained(Pretrained):
    """What "pretrained" stands for in a model file up to format version 3."""

    reach = 0

    @property
    def _encoder(self) -> type[Encoder]:
        encoder = super()._encoder
        return FormerClap if issubclass(encoder, ClapTower) else encoder


@dataclass(frozen=True, kw_only=True)
class LoudestTile(Pretrained):
    """One row: the pooled frames of a clip's loudest stretch, which hides the clip's length."""

    seconds: Positive

    @property
    def for_training_only(self) -> bool:
        return True

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        def loudest(signal: Tensor) -> Tensor:
            size = min(len(signal), math.ceil(self.seconds * rate))
            energies = pad(signal[:, 0].double().square().cumsum(0), (1, 0))
            return signal.narrow(0, int((energies[size:] - energies[:-size]).argmax()), size)

        tiles = Frames.of([*map(loudest, signals.with_values(signals.values.cpu()))])
        return Pooled().summarise_batch(embed(self.encoder_on(signals.values.device), tiles, rate))


@dataclass(frozen=True)
class Direction(Summary):
    """One row of unit length: for CLAP a clip's place among the texts, or else its mean frame."""

    of: Annotated[Pretrained, INSTANCE]

    def summarise_batch(self, clips: Frames) -> Frames:
        vectors = self.of.encoder_on(clips.values.device).projected(clips.means())
        return Frames.packed(normalize(vectors), np.ones(len(clips)))


Choice = bool | str | os.PathLike[str] | Pretrained


def chosen(pretrained: Choice) -> Pretrained:
    """The feature that `pretrained=` asks for, with its weights here. True is the default CLAP."""
    if isinstance(pretrained, str | os.PathLike):
        pretrained = Pretrained(model=os.fspath(pretrained))
    if not (pretrained is True or isinstance(pretrained, Pretrained)):
        raise UserError(f"pretrained must be True, a model's name or a folder; got {pretrained!r}.")
    return (Pretrained() if pretrained is True else pretrained).downloaded()


def _resampled(signals: Frames, rate: int, wanted_rate: int) -> list[Tensor]:
    """[samples] for each clip, on the host, by the resampler that reading uses."""
    clips = [signal[:, 0] for signal in signals.with_values(signals.values.cpu())]
    if rate == wanted_rate:
        return clips
    return [torch.from_numpy(soxr.resample(clip.numpy(), rate, wanted_rate)) for clip in clips]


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

    budget = encoder.rate * (_CPU_BATCH if encoder.network.device.type == "cpu" else _GPU_BATCH)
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
