"""Arrays in memory and `.npy` files, read through the same calls as a `Recording`."""

import io
import mmap
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from typing import Any, Self

import numpy as np

from ascgpu.audio.formats import SampleFormat, Source
from ascgpu.audio.recording import Recording
from ascgpu.core.errors import BadFile, UserError

_NPY_HEADER_BYTES = 128  # as NumPy writes it for any plain array of two axes


def refuse_raw_bytes(given: Any) -> None:
    """Bytes do not say how they encode samples, and NumPy would take each for one."""
    is_untyped_view = isinstance(given, memoryview) and given.format in ("B", "c")
    if is_untyped_view or isinstance(given, bytes | bytearray | mmap.mmap):
        raise UserError(
            "Expected an array, but got raw bytes. Say what they hold, as in "
            'numpy.frombuffer(data, "<i2") for 16-bit samples.'
        )


def on_host(given: Any) -> Any:
    """A tensor, of any device, as an array. Anything else stays as it is."""
    if not hasattr(given, "detach"):
        return given
    is_narrow = given.is_floating_point() and given.element_size() < 4  # NumPy has no bfloat16
    return (given.float() if is_narrow else given).detach().cpu().numpy()


@dataclass(frozen=True, eq=False)
class Samples:
    """A clip in memory: samples [length, channels], or frames [frames, values]."""

    values: np.ndarray  # float32
    rate: int

    @staticmethod
    def of(given: Any, rate: int, kind: str) -> Samples:
        """From an array or a tensor. Audio may be integers, and may have its channels first."""
        refuse_raw_bytes(given)
        try:
            array = np.asarray(on_host(given))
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

    def __init__(self, shape: tuple[int, ...], rate: int) -> None:
        if not all(shape):
            raise BadFile("is empty: it holds no samples")
        self.format, self.expected_frames = SampleFormat(rate, shape[1], "float32"), shape[0]
        self._position = 0

    def _fill(self, values: np.ndarray, first: int) -> None:
        """Float32 [frames, width], from this frame on."""
        raise NotImplementedError

    def skip(self, frames: int) -> int:
        frames = min(frames, self.expected_frames - self._position)
        self._position += frames
        return frames

    def read_into(self, raw: np.ndarray) -> int:
        first, frames = self._position, self.skip(len(raw))
        self._fill(raw.view("<f4")[:frames], first)
        return frames

    def content_digest(self) -> None:
        return None

    def disagreement(self) -> None:
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _InMemory(ArrayRecording):
    def __init__(self, samples: Samples) -> None:
        super().__init__(samples.values.shape, samples.rate)
        self._values = samples.values

    def _fill(self, values: np.ndarray, first: int) -> None:
        values[:] = self._values[first : first + len(values)]


@lru_cache(4096)
def _npy_layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Parsing a header takes longer than reading a short clip, and most of a set's are equal."""
    file = io.BytesIO(header)
    version_1 = np.lib.format.read_magic(file) == (1, 0)
    parse = (
        np.lib.format.read_array_header_1_0 if version_1 else np.lib.format.read_array_header_2_0
    )
    return parse(file)


def _no_array(source: Source) -> BadFile:
    return BadFile(f"is truncated or not a .npy array, which data.input={source.input} expects")


def _convert(values: np.ndarray, stored: np.ndarray) -> None:
    with np.errstate(over="ignore"):  # what overflows is then named as not finite
        values[:] = stored


class _Npy(ArrayRecording):
    def __init__(self, file: io.FileIO, source: Source) -> None:
        if not (start := file.read(_NPY_HEADER_BYTES)):
            raise BadFile("is empty (0 bytes)")
        self._file, self._offset = file, 10 + int.from_bytes(start[8:10], "little")
        self._offset += 2 * (start[6:7] != b"\1")  # later versions give the length in four bytes
        try:
            header = (start + file.read(max(0, self._offset - len(start))))[: self._offset]
            shape, self._by_column, self._dtype = _npy_layout(header)
        except (ValueError, TypeError, EOFError, SyntaxError, TokenError) as error:
            raise _no_array(source) from error
        if len(shape) == 1 and source.input == "features":
            shape = 1, *shape
        if len(shape) != 2 or self._dtype.kind not in "fiu" or not shape[1]:
            raise BadFile(f"holds {self._dtype} {shape}; expected numbers as (frames, values)")
        if file.seek(0, io.SEEK_END) < self._offset + shape[0] * shape[1] * self._dtype.itemsize:
            raise _no_array(source)
        super().__init__(shape, source.rate)

    def _fill(self, values: np.ndarray, first: int) -> None:
        if self._by_column:
            shape = self.expected_frames, values.shape[1]
            mapped = np.memmap(self._file, self._dtype, "r", self._offset, shape, "F")
            _convert(values, mapped[first : first + len(values)])
            return
        stored = values if self._dtype == values.dtype else np.empty(values.shape, self._dtype)
        self._file.seek(self._offset + first * values.shape[1] * self._dtype.itemsize)
        if stored.size and self._file.readinto(stored.data) < stored.nbytes:
            raise BadFile("is truncated: it became shorter while it was read")
        if stored is not values:
            _convert(values, stored)

    def __exit__(self, *_: object) -> None:
        self._file.close()


def _open_npy(path: Path, source: Source) -> _Npy:
    try:
        file = io.FileIO(path)
        try:
            return _Npy(file, source)  # which closes it
        except BaseException:
            file.close()
            raise
    except FileNotFoundError as error:
        raise BadFile("is missing") from error
    except OSError as error:
        raise BadFile(f"cannot be opened: {error.strerror}") from error


Origin = Path | Samples
Opened = Recording | ArrayRecording


def open_origin(origin: Origin, source: Source, header_only: bool = False) -> Opened:
    if isinstance(origin, Samples):
        return _InMemory(origin)
    if source.input == "audio":
        return Recording(origin, in_memory=not header_only)
    return _open_npy(origin, source)
