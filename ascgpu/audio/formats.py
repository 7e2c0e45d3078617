"""How samples are laid out as bytes, and their conversion to floats."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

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
_SAMPLES_IN_CACHE = 1 << 16


@dataclass(frozen=True)
class SampleFormat:
    """Little-endian samples, with the channels of a frame side by side."""

    rate: int
    channels: int
    encoding: Encoding

    @property
    def frame_bytes(self) -> int:
        return self.channels * _SAMPLE_BYTES[self.encoding]


def _int24_to_floats(packed: np.ndarray) -> np.ndarray:
    """uint8 [3 n] to float32 [n]."""
    samples = np.empty(len(packed) // 3, np.float32)
    if not len(samples):
        return samples
    # Overlapping words hold each sample above the last byte of the one before, if there is one.
    samples[0] = int.from_bytes(packed[:3].tobytes(), "little", signed=True) * 2.0**-23
    words = np.ndarray(len(samples) - 1, "<i4", packed, offset=2, strides=(3,))
    for first in range(0, len(words), _SAMPLES_IN_CACHE):
        integers = words[first : first + _SAMPLES_IN_CACHE].copy()
        integers >>= 8
        floats = samples[1 + first : 1 + first + len(integers)]
        floats[:] = integers
        floats *= 2.0**-23
    return samples


def to_floats(raw: np.ndarray, format: SampleFormat) -> np.ndarray:
    """uint8 [n, frame_bytes] to float32 [n, channels], with exactly libsndfile's values.

    Samples that are already float32 are not copied: the result is then a view of `raw`.
    """
    packed = np.ascontiguousarray(raw).reshape(-1)
    if format.encoding == "float32":
        samples = packed.view("<f4")
    elif format.encoding == "int24":
        samples = _int24_to_floats(packed)
    else:
        width = _SAMPLE_BYTES[format.encoding]
        samples = packed.view(f"<i{width}").astype(np.float32)
        samples *= 2.0 ** (1 - 8 * width)
    return samples.reshape(len(raw), format.channels)
