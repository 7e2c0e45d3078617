"""How samples are laid out as bytes, their conversion to floats, and what a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ascgpu.core.errors import BadFile

Encoding = Literal["int16", "int24", "int32", "float32"]
# These choose which files of a folder are recordings. How one is read depends on its content.
AUDIO_SUFFIXES = frozenset(
    f".{suffix}"
    for family in (
        "wav wave wavex bwf rf64 w64 aif aiff aifc caf au snd sph nist voc ircam",
        "flac wv ape tta",
        "mp3 mp2 ogg oga opus spx aac m4a m4b wma amr gsm ac3 eac3 mka weba 3ga",
        "mp4 m4v mov 3gp 3g2 webm mkv avi ogv wmv flv mpg mpeg mts m2ts",
    )
    for suffix in family.split()
)
_SAMPLE_BYTES = {"int16": 2, "int24": 3, "int32": 4, "float32": 4}
_TYPES = {"int16": "<i2", "int32": "<i4", "float32": "<f4"}
FULL_SCALE = {"int16": 2.0**15, "int24": 2.0**23, "int32": 2.0**31, "float32": 1.0}
_FRAMES_IN_CACHE = 1 << 18
_CHANNELS_IN_A_WORD = 255  # of 24 bits, whose sum fits in 32
SHORTEST = 0.05  # seconds in a clip, unless a feature's window is longer
_RATE_SHARE = 0.9  # admits 44.1 kHz to a 48 kHz model, but not 32 kHz to a 44.1 kHz one


@dataclass(frozen=True)
class SampleFormat:
    """Little-endian samples, with the channels of a frame side by side."""

    rate: int
    channels: int
    encoding: Encoding

    @property
    def frame_bytes(self) -> int:
        return self.channels * _SAMPLE_BYTES[self.encoding]


def _read_channel(numbers: np.ndarray, raw: np.ndarray, format: SampleFormat, channel: int) -> None:
    """Fill [n] with the stored numbers of one channel of contiguous uint8 [n, frame_bytes]."""
    if format.encoding != "int24":
        numbers[:] = raw.view(_TYPES[format.encoding])[:, channel]
        return
    # Overlapping words hold each sample above the byte before it, which the very first lacks.
    numbers[0] = int.from_bytes(raw[0, 3 * channel :][:3].tobytes(), "little", signed=True) << 8
    if len(raw) > 1:
        offset = format.frame_bytes + 3 * channel - 1
        numbers[1:] = np.ndarray(len(raw) - 1, "<i4", raw, offset, (format.frame_bytes,))
    numbers >>= 8


def mix_into(
    out: np.ndarray, raw: np.ndarray, format: SampleFormat, weights: Sequence[float]
) -> None:
    """Fill float32 [n] with the weighted sum of the channels of uint8 [n, frame_bytes].

    The weights that are not zero must be equal in size.
    """
    (first, gain), *others = [(channel, w) for channel, w in enumerate(weights) if w]
    scale = np.float32(gain / FULL_SCALE[format.encoding])
    # Whole numbers are quicker to pick out, and add up exactly.
    is_narrow = format.encoding in ("int16", "int24")
    totals, terms = np.empty((2, min(len(raw), _FRAMES_IN_CACHE)), "i4" if is_narrow else "f4")
    for start in range(0, len(raw), _FRAMES_IN_CACHE):
        block, mixed = raw[start : start + _FRAMES_IN_CACHE], out[start : start + _FRAMES_IN_CACHE]
        total, term = totals[: len(block)], terms[: len(block)]
        _read_channel(total, block, format, first)
        for count, (channel, weight) in enumerate(others, 1):
            if count == _CHANNELS_IN_A_WORD:
                total = total.astype(np.float64)
            _read_channel(term, block, format, channel)
            (np.add if weight == gain else np.subtract)(total, term, out=total)
        np.multiply(total, scale, out=mixed, dtype=np.float32)


def to_floats(raw: np.ndarray, format: SampleFormat) -> np.ndarray:
    """uint8 [n, frame_bytes] to float32 [n, channels], with exactly libsndfile's values.

    Samples that are already float32 are not copied: the result is then a view of `raw`.
    """
    raw = np.ascontiguousarray(raw)
    if format.encoding == "float32":
        return raw.view("<f4")
    if format.encoding != "int24":
        scale = np.float32(1 / FULL_SCALE[format.encoding])
        return np.multiply(raw.view(_TYPES[format.encoding]), scale, dtype=np.float32)
    samples, mono = np.empty((len(raw), format.channels), np.float32), replace(format, channels=1)
    mix_into(samples.reshape(-1), raw.reshape(-1, mono.frame_bytes), mono, [1])
    return samples


@dataclass(frozen=True)
class Source:
    input: str = "audio"  # or logmel, or features
    rate: int = 44100  # samples a second for audio, else frames a second
    width: int | None = None  # values a frame, unless audio
    bandwidth: float = 1.0  # the share of the spectrum that is kept
    lowest_rate: int | None = None  # of the files that the model can take, if below `rate`

    def require_suitable(self, rate: int, channels: int) -> None:
        if self.input != "audio":
            if self.width not in (None, channels):
                raise BadFile(f"has {channels} values a frame; expected (frames, {self.width})")
        elif rate < _RATE_SHARE * (self.lowest_rate or self.rate):
            raise BadFile(
                f"is sampled at {rate} Hz, far below the model's {self.rate} Hz; "
                f"train with data.rate={rate} to use it"
            )
