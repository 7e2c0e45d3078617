"""A sound for a page: its spectrogram and its audio, as data that the page itself holds."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from operator import call
from typing import Any

import numpy as np

from ascgpu.audio.arrays import Origin, open_origin
from ascgpu.audio.cursor import Cursor
from ascgpu.audio.formats import Source, to_floats
from ascgpu.core.errors import BadFile

_SHORTEST, LONGEST = 2.0, 10.0  # seconds
_BIT_RATE, _PICTURE_BYTES = 80_000, 35_000
MOST_BYTES = 12_000_000  # of sounds on a page, which then stays under 20 MB
_ENCODERS = 3  # threads
_WIDTH, _HEIGHT, _RANGE = 320, 96, 65.0  # pixels, and dB
_LOWEST = 400.0  # Hz, from about which the frequency axis is logarithmic
_COLOURS = np.array([[12, 8, 38], [96, 24, 110], [200, 62, 76], [250, 156, 30], [252, 252, 180]])
_MP3_RATES = 16000, 22050, 24000, 32000, 44100, 48000


@dataclass(frozen=True)
class Sound:
    picture: str  # data: addresses
    audio: str
    seconds: float
    top: float  # Hz, of the picture
    marked: tuple[float, float] | None = None  # the part that the page is about, from 0 to 1


@dataclass(frozen=True)
class Example:
    title: str
    place: str
    sound: Sound | None


@cache
def _palette() -> np.ndarray:
    """[256, 4] uint8 as ARGB, of which 64 are used. Few colours keep the pictures small."""
    places = np.arange(256) * (len(_COLOURS) - 1) / 63
    channels = [np.interp(places, range(len(_COLOURS)), values) for values in _COLOURS.T]
    return np.stack([np.full(256, 255), *channels], 1).astype(np.uint8)


def _spectrogram(samples: np.ndarray, rate: int) -> np.ndarray:
    """[height, width] uint8 places in the palette, with high frequencies on top."""
    size = 1 << int(np.ceil(np.log2(0.03 * rate)))
    padded = np.pad(samples, size // 2)
    starts = np.linspace(0, len(samples), _WIDTH).astype(int)
    frames = padded[starts[:, None] + np.arange(size)] * np.hanning(size).astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames)))
    hertz = _LOWEST * ((1 + rate / 2 / _LOWEST) ** (np.arange(_HEIGHT) / _HEIGHT) - 1)
    bands = np.maximum.reduceat(power, np.round(hertz * size / rate).astype(int), 1)
    levels = 10 * np.log10(bands.T[::-1] + 1e-20)
    # Black is the quietest tenth, or loud noise would leave no colours for the calls.
    span = np.clip(levels.max() - np.quantile(levels, 0.1), _RANGE / 3, _RANGE)
    shades = (1 + (levels - levels.max()) / span).clip(0, 1)
    return np.ascontiguousarray(63 * shades, np.uint8)


def _encoded(encoder: Any, frame: Any) -> bytes:
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)]))


def _png(pixels: np.ndarray) -> bytes:
    import av

    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt = "pal8"
    return _encoded(encoder, av.VideoFrame.from_ndarray((pixels, _palette()), "pal8"))


def _mp3(samples: np.ndarray, rate: int) -> bytes:
    """The one compressed format that every browser plays."""
    import av

    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.sample_rate = rate
    encoder: Any = av.CodecContext.create("mp3", "w")
    encoder.sample_rate = next((r for r in _MP3_RATES if r >= rate), _MP3_RATES[-1])
    encoder.format, encoder.layout, encoder.bit_rate = "fltp", "mono", _BIT_RATE
    encoder.options = {"compression_level": "7"}  # the quick search
    return _encoded(encoder, frame)


def sound_of(samples: np.ndarray, rate: int, marked: tuple[float, float] | None = None) -> Sound:
    """From float32 [length]. Field recordings are often faint, so it is turned up."""
    samples = samples * np.float32(0.7 / max(np.abs(samples).max(), 1e-6))
    picture = b64encode(_png(_spectrogram(samples, rate))).decode()
    audio = b64encode(_mp3(samples, rate)).decode()
    addresses = f"data:image/png;base64,{picture}", f"data:audio/mpeg;base64,{audio}"
    return Sound(*addresses, len(samples) / rate, rate / 2, marked)


def seconds_each(count: int) -> float:
    """How long `count` sounds can be, if a page is to hold them all."""
    seconds = (MOST_BYTES / max(1, count) - _PICTURE_BYTES) / (_BIT_RATE / 6)  # in base64
    return min(LONGEST, max(_SHORTEST, seconds))


def within_budget(makers: Sequence[Callable[[], Sound | None]]) -> list[Sound | None]:
    """The first sounds, as many as a page has room for. A few are encoded side by side."""
    kept, size = [], 0
    with ThreadPoolExecutor(_ENCODERS) as pool:
        for sound in pool.map(call, makers):
            size += len(sound.picture) + len(sound.audio) if sound else 0
            if size > MOST_BYTES:
                pool.shutdown(cancel_futures=True)
                break
            kept.append(sound)
    return kept


def clock(seconds: float) -> str:
    """As 1:02:03.4 or 2:03.4."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{start}:{tenths / 10:04.1f}"


def sound_at(
    origin: Origin, start: float, end: float | None, margin: float = 0.0, longest: float = LONGEST
) -> Sound | None:
    """The start of this stretch, marked if there is a `margin` around it. None if unreadable."""
    first = max(0.0, start - margin)
    last = first + longest if end is None else min(end + margin, first + longest)
    try:
        with open_origin(origin, Source(), header_only=True) as recording:
            rate = recording.format.rate
            if not len(raw := Cursor(recording).read(first, last)):
                return None
            channels = np.nan_to_num(to_floats(raw, recording.format), posinf=0, neginf=0)
    except BadFile:
        return None
    # The loudest channel, as a mean of channels may cancel.
    samples, seconds = channels[:, np.abs(channels).mean(0).argmax()], len(channels) / rate
    if not margin or end is None:
        return sound_of(samples, rate)
    return sound_of(samples, rate, ((start - first) / seconds, min(1, (end - first) / seconds)))
