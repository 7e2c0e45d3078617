"""One audio file, read from its start to its true end."""

import os
from io import FileIO
from typing import Self

import numpy as np
import xxhash

from ascgpu.audio import audiomoth, wav
from ascgpu.audio.blocks import no_samples
from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.decoders import Decoder, length_disagreement
from ascgpu.audio.formats import SampleFormat
from ascgpu.core.errors import BadFile

MOST_BYTES_IN_MEMORY = 1 << 26


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would otherwise wait for a writer."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _unreadable(error: OSError) -> BadFile:
    return BadFile(f"cannot be read: {error.strerror}")


class Recording:
    """An open file, for one thread at a time. Whatever is wrong with it is a `BadFile`.

    `is_plain` says that the samples lie in the file exactly as `read_into` delivers them. Other
    files deliver float32, and their decoder starts only when their format or samples are needed.
    """

    def __init__(self, path: str | os.PathLike[str], in_memory: bool = True) -> None:
        """Without `in_memory`, a compressed file is read only as far as it is decoded."""
        self._most_in_memory = MOST_BYTES_IN_MEMORY if in_memory else 0
        self._path = os.fspath(path)
        self._plain_format: SampleFormat | None = None
        self._content: bytes | None = None
        self._decoder: Decoder | None = None
        self._position = 0  # in frames
        try:
            self._file = FileIO(self._path, opener=_open_without_waiting)
        except FileNotFoundError as error:
            raise BadFile("is missing") from error
        except OSError as error:
            raise BadFile(f"cannot be opened: {error.strerror}") from error
        except ValueError as error:  # a name that no file can have
            raise BadFile(f"cannot be opened: {error}") from error
        try:
            self._inspect()
        except BaseException as error:
            self._file.close()
            if isinstance(error, OSError):
                raise _unreadable(error) from error
            raise
        self.is_plain = self._plain_format is not None

    def _inspect(self) -> None:
        """Leaves a plain file at its first sample."""
        self._size = os.fstat(self._file.fileno()).st_size
        if not self._size:
            raise BadFile("is empty (0 bytes)")
        head = self._file.read(wav.HEAD_BYTES)
        if not wav.is_wav(head):
            return
        header = wav.parse_header(ByteRange(self._file, 0, self._size), head)
        if (
            header.format is None
            or header.next_file
            or header.is_low_aligned
            or audiomoth.is_triggered(header, head, self._path)
        ):
            return
        self._plain_format, self._declared_seconds = header.format, header.declared_seconds
        self._plain_frames = (header.stop - header.start) // header.format.frame_bytes
        if not self._plain_frames:
            raise no_samples()
        self._file.seek(header.start)

    def _content_in_memory(self) -> bytes | None:
        if self._content is None and not self.is_plain and self._size <= self._most_in_memory:
            self._content = ByteRange(self._file, 0, self._size).read_at(0, self._size)
            self._size = len(self._content)
        return self._content

    def _started_decoder(self) -> Decoder:
        if self._decoder is None:
            try:
                content = self._content_in_memory()
                source = self._file if content is None else content
                self._decoder = Decoder(ByteRange(source, 0, self._size), self._path)
            except OSError as error:
                raise _unreadable(error) from error
        return self._decoder

    @property
    def format(self) -> SampleFormat:
        """Of the bytes that `read_into` delivers."""
        return self._plain_format or self._started_decoder().format

    @property
    def expected_frames(self) -> int:
        """Exact for a plain file. Otherwise a header's claim or a guess, only good for planning."""
        return self._plain_frames if self.is_plain else self._started_decoder().expected_frames

    def content_digest(self) -> bytes | None:
        """The xxh3_128 digest of the very bytes that are decoded. None for plain or large files."""
        try:
            content = self._content_in_memory()
        except OSError as error:
            raise _unreadable(error) from error
        return None if content is None else xxhash.xxh3_128_digest(content)

    def read_into(self, raw: np.ndarray) -> int:
        """Fill contiguous uint8 [n, frame_bytes]. Returns the frames: under n only at the end."""
        if raw.shape[1:] != (self.format.frame_bytes,) or not raw.flags.c_contiguous:
            raise ValueError(f"Expected contiguous [n, {self.format.frame_bytes}], not {raw.shape}")
        try:
            frames = self._copy_into(raw) if self.is_plain else self._decode_into(raw)
        except OSError as error:
            raise _unreadable(error) from error
        self._position += frames
        return frames

    def _copy_into(self, raw: np.ndarray) -> int:
        wanted = raw[: self._plain_frames - self._position].reshape(-1).data
        filled = 0
        while filled < len(wanted):
            if not (count := self._file.readinto(wanted[filled:])):
                raise BadFile("is truncated: it became shorter while it was read")
            filled += count
        return filled // raw.shape[1]

    def _decode_into(self, raw: np.ndarray) -> int:
        samples, filled = raw.view("<f4"), 0
        for piece in self._started_decoder().take(len(raw)):
            samples[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled

    def skip(self, frames: int) -> int:
        """Move forward. Returns the frames passed: fewer than asked only at the end."""
        if frames < 0:
            raise ValueError("A recording can only be read forward")
        try:
            if self.is_plain:
                frames = min(frames, self._plain_frames - self._position)
                self._file.seek(frames * self.format.frame_bytes, os.SEEK_CUR)
            else:
                frames = sum(map(len, self._started_decoder().take(frames)))
        except OSError as error:
            raise _unreadable(error) from error
        self._position += frames
        return frames

    def disagreement(self) -> str | None:
        """What is wrong with a file that can still be used, as far as it has been read."""
        if not self.is_plain:
            return self._started_decoder().disagreement()
        return length_disagreement(self._declared_seconds, self._plain_frames / self.format.rate)

    def close(self) -> None:
        if self._decoder:
            self._decoder.close()
        self._file.close()
        self._content = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
