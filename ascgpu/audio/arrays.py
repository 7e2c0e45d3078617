"""Arrays in memory and `.npy` files, read through the same calls as a `Recording`."""

import io
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any, Self

import numpy as np

from ascgpu.audio.formats import SampleFormat, to_floats
from ascgpu.audio.recording import Recording
from ascgpu.audio.source import Source
from ascgpu.core.errors import BadFile, UserError

_NPY_HEADER_BYTES = 128  # as NumPy writes it for any plain array of two axes
_MOST_CHANNELS = 32  # a chunk with more columns has its channels first
_BLOCK_FRAMES = 1 << 15


@dataclass(frozen=True, eq=False)
class Samples:
    """A clip in memory: samples [length, channels], or frames [frames, values]."""

    values: np.ndarray  # float32
    rate: int

    @staticmethod
    def of(given: Any, rate: int, kind: str) -> "Samples":
        """From an array or a tensor. Audio may be integers, and may have its channels first."""
        if hasattr(given, "detach"):
            given = given.detach().cpu()
            given = given.float() if given.is_floating_point() else given
        try:
            array = np.asarray(given)
        except ValueError as error:
            raise UserError("Expected an array, but got rows of different lengths.") from error
        if array.ndim not in (1, 2) or array.dtype.kind not in "fiu":
            shapes = "[length] or with channels" if kind == "audio" else "[frames, values]"
            raise UserError(f"Expected numbers as {shapes}, got {array.dtype} {[*array.shape]}.")
        if array.ndim == 1:
            array = array[None] if kind == "features" else array[:, None]
        elif kind == "audio" and 0 < len(array) < array.shape[1]:
            array = array.T
        if kind == "audio" and array.dtype.kind != "f":
            array = array / pcm_scale(array.itemsize) - (array.dtype.kind == "u")
        with np.errstate(over="ignore"):  # what overflows is then named as not finite
            return Samples(array.astype(np.float32, copy=False), rate)


def pcm_scale(sample_bytes: int) -> float:
    """Full scale. 64 bits are no audio format: they come from a list of 16-bit numbers."""
    return 2.0 ** (15 if sample_bytes == 8 else 8 * sample_bytes - 1)


class ArrayRecording:
    is_plain = True

    def __init__(self, values: np.ndarray, rate: int) -> None:
        if not values.size:
            raise BadFile("is empty: it holds no samples")
        self._values, self._position = values, 0
        self.format = SampleFormat(rate, values.shape[1], "float32")
        self.expected_frames = len(values)

    def skip(self, frames: int) -> int:
        frames = min(frames, self.expected_frames - self._position)
        self._position += frames
        return frames

    def read_into(self, raw: np.ndarray) -> int:
        first, frames = self._position, self.skip(len(raw))
        with np.errstate(over="ignore"):
            raw.view("<f4")[:frames] = self._values[first : first + frames]
        return frames

    def content_digest(self) -> None:
        return None

    def disagreement(self) -> None:
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self._values  # which unmaps a file


class Flow:
    """Blocks of float32 [frames, channels] that are made as they are needed, of no known length."""

    is_plain, expected_frames = False, 0

    def __init__(self, blocks: Iterator[np.ndarray], rate: int, channels: int) -> None:
        self._blocks, self._rest = blocks, np.empty((0, channels), np.float32)
        self.format = SampleFormat(rate, channels, "float32")

    def _take(self, frames: int) -> Iterator[np.ndarray]:
        while frames:
            if not len(self._rest):
                if (block := next(self._blocks, None)) is None:
                    return
                self._rest = block
            taken, self._rest = self._rest[:frames], self._rest[frames:]
            frames -= len(taken)
            yield taken

    def skip(self, frames: int) -> int:
        return sum(map(len, self._take(frames)))

    def read_into(self, raw: np.ndarray) -> int:
        samples, filled = raw.view("<f4"), 0
        for block in self._take(len(raw)):
            samples[filled : (filled := filled + len(block))] = block
        return filled

    @staticmethod
    def of_chunks(chunks: Iterable[Any], rate: int, kind: str) -> "Flow | None":
        """From arrays or tensors, as a sound card delivers them. None if all are empty."""

        def blocks() -> Iterator[np.ndarray]:
            channels = None
            for chunk in filter(lambda chunk: 0 not in np.shape(chunk), chunks):
                values, shape = Samples.of(chunk, rate, kind).values, np.shape(chunk)
                # A chunk may well have fewer samples than channels.
                is_upright = len(shape) == 2 and shape[1] == (
                    channels or min(shape[1], _MOST_CHANNELS)
                )
                values = values.T if is_upright and values.shape != tuple(shape) else values
                if values.shape[1] != (channels := channels or values.shape[1]):
                    raise UserError(
                        f"After chunks of {channels} channel(s) came one of {[*shape]}."
                    )
                yield values

        first = next(rest := blocks(), None)
        return None if first is None else Flow(chain([first], rest), rate, first.shape[1])


def resampling_steps(source: Source, rate: int) -> list[tuple[float, float]]:
    """From which rate to which. The detour by a lower rate takes the top of the spectrum off."""
    steps = pairwise([rate, source.bandwidth * source.rate, source.rate])
    return [(old, new) for old, new in steps if old != new and source.input == "audio"]


def at_rate_of(source: Source, recording: "Opened | Flow") -> "Opened | Flow":
    """The recording, resampled as it is read, so that windows which overlap share their samples."""
    format, steps = recording.format, resampling_steps(source, recording.format.rate)
    if not steps:
        return recording
    import soxr

    def blocks() -> Iterator[np.ndarray]:
        resamplers = [soxr.ResampleStream(*step, format.channels) for step in steps]
        raw = np.empty((min(_BLOCK_FRAMES, format.rate), format.frame_bytes), np.uint8)
        is_last = False
        while not is_last:
            is_last = (frames := recording.read_into(raw)) < len(raw)
            samples = (
                to_floats(raw[:frames], format) if frames else np.empty((0, format.channels), "f4")
            )
            for resampler in resamplers:
                samples = resampler.resample_chunk(samples, is_last)
            yield samples

    return Flow(blocks(), source.rate, format.channels)


@lru_cache(4096)
def _npy_layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsing a header takes longer than reading a short clip, and most of a set's are equal."""
    file = io.BytesIO(header)
    version_1 = np.lib.format.read_magic(file) == (1, 0)
    parse = (
        np.lib.format.read_array_header_1_0 if version_1 else np.lib.format.read_array_header_2_0
    )
    return parse(file)


def _mapped(path: Path, kind: str) -> np.ndarray:
    try:
        with path.open("rb", buffering=0) as file:
            if not (start := file.read(_NPY_HEADER_BYTES)):
                raise BadFile("is empty (0 bytes)")
            if (length := 10 + int.from_bytes(start[8:10], "little")) != len(start):
                length += 2 * (start[6:7] != b"\1")
                start = (start + file.read(max(0, length - len(start))))[:length]
            shape, fortran_order, dtype = _npy_layout(start)
            if len(shape) == 1 and kind == "features":
                shape = 1, *shape
            if len(shape) != 2 or dtype.kind not in "fiu" or not shape[1]:
                raise BadFile(f"holds {dtype} {shape}; expected numbers as (frames, values)")
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return np.ndarray(shape, dtype, content, length, order="F" if fortran_order else "C")
    except FileNotFoundError as error:
        raise BadFile("is missing") from error
    except OSError as error:
        raise BadFile(f"cannot be opened: {error.strerror}") from error
    except BadFile:
        raise
    except (ValueError, TypeError, EOFError, SyntaxError, TokenError) as error:
        raise BadFile(
            f"is truncated or not a .npy array, which data.input={kind} expects"
        ) from error


Origin = Path | Samples
Opened = Recording | ArrayRecording


def open_origin(origin: Origin, source: Source, header_only: bool = False) -> Opened:
    if isinstance(origin, Samples):
        return ArrayRecording(origin.values, origin.rate)
    if source.input == "audio":
        return Recording(origin, in_memory=not header_only)
    return ArrayRecording(_mapped(origin, source.input), source.rate)
