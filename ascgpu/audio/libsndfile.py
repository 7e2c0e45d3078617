"""Decoding through soundfile."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.stream import BLOCK_FRAMES, Block, Stream, undecodable

_MOST_COPIED_BYTES = 1 << 26
_FLAC_LENGTH_FIELD = 21  # five bytes, of which the lowest 36 bits count the frames
_FLAC_LENGTH_MASK = (1 << 36) - 1


class _ForwardFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after every read, which fails where the length is unknown."""
        return False


def _handle(content: ByteRange) -> int | ByteRange:
    """libsndfile reads a descriptor without the interpreter lock, but not a Python object."""
    if content.size > _MOST_COPIED_BYTES or not hasattr(os, "memfd_create"):
        return content
    with os.fdopen(os.memfd_create("recording"), "wb") as copy:
        copy.write(content.read_at(0, content.size))
        copy.seek(0)
        return os.dup(copy.fileno())  # libsndfile closes it, also when it refuses the file


def _blocks(file: soundfile.SoundFile, stream: Stream) -> Iterator[Block]:
    position = 0
    while True:
        samples = np.empty((BLOCK_FRAMES, file.channels), np.float32)
        try:
            frames = file.buffer_read_into(samples.data, "float32")
        except soundfile.LibsndfileError:
            # As at the half frame that ends a cut file. What came before it is in the buffer.
            frames, stream.is_broken = file.tell() - position, True
        if frames <= 0:
            return
        position += frames
        yield Block(samples[:frames], file.samplerate)


@contextmanager
def open_stream(content: ByteRange) -> Iterator[Stream]:
    declared_frames = None
    if content.read_at(0, 4) == b"fLaC":
        # The decoder would stop at the declared length, so it is shown 0, which means unknown.
        field = int.from_bytes(content.read_at(_FLAC_LENGTH_FIELD, 5))
        declared_frames = field & _FLAC_LENGTH_MASK
        content = content.patched(_FLAC_LENGTH_FIELD, (field - declared_frames).to_bytes(5))
    try:
        file = _ForwardFile(_handle(content))
    except soundfile.LibsndfileError as error:
        content.raise_failure()
        raise undecodable(error.error_string) from error
    with file:
        if declared_frames is None:
            declared_frames = file.frames if file.frames < 1 << 62 else 0
        stream = Stream(iter(()), declared_frames / file.samplerate or None)
        stream.blocks = _blocks(file, stream)
        yield stream
    content.raise_failure()
