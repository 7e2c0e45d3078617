"""Reading one file: audio through soundfile, or a `.npy` array of frames."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import FileIO
from itertools import count
from pathlib import Path

import numpy as np
import soundfile

from ascgpu.core.errors import BadFile
from ascgpu.data.silence import SHORTEST
from ascgpu.data.source import Source

LOWEST_RATE_SHARE = 0.9  # of a model's rate: admits 44.1 kHz to a 48 kHz model, but not 32 to 44.1
MOST_VALUES = 1 << 29  # in one clip, decoded: 100 minutes of 44.1 kHz stereo

UNDECODABLE = {".m4a", ".aac", ".mp4", ".wma", ".amr", ".3gp", ".webm", ".wv", ".ape", ".ac3"}
AUDIO = {f".{name.lower()}" for name in soundfile.available_formats()} - {".raw"}
AUDIO |= {".aif", ".aifc", ".oga", ".opus", ".bwf", ".wave", ".snd", ".sph"} | UNDECODABLE

_SHORT_CHUNK = re.compile(r"(?:data|SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)")
_CUT_SIGNS = "lacks an end-of-stream", "truncated", "does not match value from 'ds64'"
_PLAIN_24_BIT = {(container, "PCM_24", "FILE") for container in ("WAV", "WAVEX", "RF64")}
_DECODED_AT_ONCE = 1 << 18
_STREAMED = 0x7F000000  # programs that write to a pipe declare a huge size


@dataclass(frozen=True)
class Header:
    rate: int
    length: int  # samples, or frames
    width: int  # channels, or values a frame

    @property
    def seconds(self) -> float:
        return self.length / self.rate


def _read_24_bit(raw: FileIO, length: int, width: int) -> np.ndarray:
    """The scene data sets' format, four times as fast as libsndfile converts it."""
    samples, block = (
        np.empty(length * width, np.float32),
        np.zeros(1 + 3 * _DECODED_AT_ONCE, np.uint8),
    )
    for first in range(0, len(samples), _DECODED_AT_ONCE):
        part = samples[first : first + _DECODED_AT_ONCE]
        if raw.readinto(block[1 : 1 + 3 * len(part)].data) != 3 * len(part):
            return samples[: first // width * width].reshape(-1, width)
        # Overlapping words: each sample above the last byte of the one before.
        words = np.ndarray(len(part), "<i4", block, strides=(3,)).copy()
        words >>= 8
        part[:] = words
        part *= 2.0**-23
    return samples.reshape(length, width)


class Recording:
    """An open file, read in stretches."""

    def __init__(
        self, content: soundfile.SoundFile | np.ndarray, source: Source, raw: FileIO | None = None
    ) -> None:
        self._content, self._raw = content, raw
        if isinstance(content, np.ndarray):
            self.header = Header(source.rate, *content.shape)
        else:
            self.header = Header(content.samplerate, content.frames, content.channels)
        if not self.header.length:
            raise BadFile("is empty: it has a header but no data")
        if source.input == "audio" and self.header.seconds < SHORTEST:
            raise BadFile(
                f"is too short: {self.header.seconds:.3f} s, and {SHORTEST} s is the least"
            )

    def stretch(self, first: int, stop: int) -> np.ndarray:
        """[stop - first, width] float32, at the file's own rate."""
        if (stop - first) * self.header.width > MOST_VALUES:
            raise BadFile(
                f"is too long for one clip ({(stop - first) / self.header.rate / 60:.0f} minutes): "
                "train with data.clip_seconds=30, or predict with --window 30"
            )
        if isinstance(self._content, np.ndarray):
            return np.array(self._content[first:stop], np.float32, order="C")
        if (
            self._raw
            and (self._content.format, self._content.subtype, self._content.endian) in _PLAIN_24_BIT
        ):
            self._content.seek(first)  # which moves the descriptor to that sample
            data = _read_24_bit(self._raw, stop - first, self.header.width)
        else:
            if self._content.tell() != first:
                self._content.seek(first)
            data = self._content.read(stop - first, "float32", always_2d=True)
        # An MP3's header may only estimate its length.
        if len(data) < stop - first - (4608 if self._content.format == "MP3" else 0):
            raise BadFile(
                f"is truncated: it ends at {(first + len(data)) / self.header.rate:.2f} s"
            )
        return data


def _open_array(path: Path, source: Source) -> np.ndarray:
    try:
        array: np.ndarray = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, SyntaxError) as error:
        raise BadFile(
            f"is truncated or not a .npy array, which data.input={source.input} expects"
        ) from error
    array = array[None] if array.ndim == 1 and source.input == "features" else array
    if array.ndim != 2 or array.dtype.kind not in "fiu" or not array.shape[1]:
        raise BadFile(f"holds {array.dtype} {array.shape}; expected numbers as (frames, values)")
    return array


def _require_whole(file: soundfile.SoundFile) -> None:
    """libsndfile reads a file that was cut short as if it were whole, but its log tells."""
    log = file.extra_info
    sizes = [(int(declared), int(found)) for declared, found in _SHORT_CHUNK.findall(log)]
    cut = any(found + 8 < declared < _STREAMED for declared, found in sizes)
    if cut or file.frames >= 1 << 62 or any(sign in log for sign in _CUT_SIGNS):
        raise BadFile("is truncated: it holds less audio than it declares")


@contextmanager
def opened(path: Path, source: Source) -> Iterator[Recording]:
    """Whatever is wrong with the file, now or while it is read, becomes a `BadFile`."""
    try:
        if not path.stat().st_size:
            raise BadFile("is empty (0 bytes)")
        if source.input != "audio":
            yield Recording(_open_array(path, source), source)
            return
        # libsndfile reads a descriptor at full speed, whatever characters are in the name.
        with FileIO(path) as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            _require_whole(file)
            yield Recording(file, source, raw)
    except FileNotFoundError as error:
        raise BadFile("is missing") from error
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise BadFile(f"cannot be opened: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        if path.suffix.lower() in UNDECODABLE:
            advice = f"convert it first, as in: ffmpeg -i in{path.suffix.lower()} out.wav"
        elif path.suffix.lower() == ".npy":
            advice = "arrays need data.input=logmel or features, and a model trained that way"
        else:
            advice = f"it is truncated, damaged or not audio ({error.error_string.rstrip('.')})"
        raise BadFile(f"cannot be decoded; {advice}") from error


def require_suitable(header: Header, source: Source) -> None:
    if source.input != "audio":
        if source.width not in (None, header.width):
            raise BadFile(f"has {header.width} values a frame; expected (frames, {source.width})")
    elif header.rate < LOWEST_RATE_SHARE * source.rate:
        raise BadFile(
            f"is sampled at {header.rate} Hz, far below the model's {source.rate} Hz; "
            f"train with data.rate={header.rate} to use it"
        )


def conform(data: np.ndarray, rate: float, source: Source) -> np.ndarray:
    """Check [L, width] data at `rate`, and bring it to the source's rate."""
    if not np.isfinite(data).all():
        silent = np.isneginf(data).all(1, keepdims=True)  # the log of zero in every band
        data = np.where(silent, np.float32(0), data)
        if source.input != "logmel" or not np.isfinite(data).all():
            raise BadFile("holds values that are not finite (NaN or infinity)")
    for step in (source.bandwidth * source.rate, source.rate):
        if step != rate:
            import soxr

            data, rate = soxr.resample(data, rate, step), step
    return data


def read(
    path: Path,
    source: Source,
    start: float = 0.0,
    end: float | None = None,
    skip: Sequence[tuple[float, float]] = (),
) -> np.ndarray:
    """From `start` to `end` seconds, less the spans to skip: [L, width] at the source's rate."""
    with opened(path, source) as recording:
        header = recording.header
        require_suitable(header, source)
        first = round(start * header.rate)
        data = recording.stretch(first, header.length if end is None else round(end * header.rate))
    if skip:
        kept = np.ones(len(data), bool)
        for span in skip:
            kept[slice(*(max(0, round(time * header.rate) - first) for time in span))] = False
        data = data[kept]
    return conform(data, header.rate, source)


@dataclass(frozen=True)
class Window:
    start: float
    end: float
    data: np.ndarray  # [L, width], at the file's own rate
    rate: int


def windows(path: Path, source: Source, window: float, hop: float) -> Iterator[Window]:
    """Windows in order, each sample decoded once. The last one stops at the end of the file."""
    with opened(path, source) as recording:
        require_suitable(header := recording.header, source)
        size, least = max(1, round(window * header.rate)), SHORTEST * header.rate
        data, reached = np.empty((0, header.width), np.float32), 0
        for index in count():
            first = round(index * hop * header.rate)
            stop = min(first + size, header.length)
            if index and (reached == header.length or stop - first < min(least, size)):
                return
            fresh = recording.stretch(max(first, reached), stop)
            data = np.concatenate([data[first - reached :], fresh]) if first < reached else fresh
            reached = stop
            yield Window(first / header.rate, stop / header.rate, data, header.rate)
