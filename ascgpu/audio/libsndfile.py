"""FLAC and Ogg Vorbis, through soundfile."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import soundfile

from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.stream import BLOCK_FRAMES, Block, Stream, undecodable

_MOST_COPIED_BYTES = 1 << 26
_FLAC_LENGTH_END = 26  # the length is the 36 bits before this byte
_FLAC_LENGTH_MASK = (1 << 36) - 1


class _ForwardFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after every read, which fails where the length is unknown."""
        return False


def _handle(content: ByteRange) -> int | ByteRange:
    """libsndfile reads a descriptor without the interpreter lock, but not a Python object."""
    if content.size > _MOST_COPIED_BYTES or not hasattr(os, "memfd_create"):
        return content
    with open(os.memfd_create("recording"), "wb") as copy:
        copy.write(content.read_at(0, content.size))
        copy.seek(0)
        return os.dup(copy.fileno())  # libsndfile closes it, also when it refuses the file


def _blocks(file: soundfile.SoundFile) -> Iterator[Block]:
    position, complaint = 0, None
    while True:
        samples = np.empty((BLOCK_FRAMES, file.channels), np.float32)
        earlier_complaint = complaint
        try:
            frames = file.buffer_read_into(samples.data, "float32")
        except soundfile.LibsndfileError as error:
            # A cut file ends in half a frame. What came before that is in the buffer.
            frames, complaint = file.tell() - position, error.error_string
        if frames <= 0:
            return
        if earlier_complaint:
            raise undecodable(earlier_complaint)
        position += frames
        yield Block(samples[:frames], file.samplerate)


@contextmanager
def _opened(content: ByteRange) -> Iterator[soundfile.SoundFile]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_ForwardFile(_handle(content)))
        except soundfile.LibsndfileError as error:
            raise content.failure or undecodable(error.error_string) from error
        yield file
    if content.failure:
        raise content.failure


@contextmanager
def open_flac(content: ByteRange) -> Iterator[Stream]:
    # The decoder would stop at the declared length, so it is shown 0, which means unknown.
    head = int.from_bytes(content.read_at(0, _FLAC_LENGTH_END))
    declared_frames = head & _FLAC_LENGTH_MASK
    with _opened(content.with_head((head - declared_frames).to_bytes(_FLAC_LENGTH_END))) as file:
        yield Stream(_blocks(file), declared_frames / file.samplerate or None)


@contextmanager
def open_vorbis(link: ByteRange) -> Iterator[Stream]:
    with _opened(link) as file:
        is_known = 0 < file.frames < 1 << 62
        yield Stream(_blocks(file), file.frames / file.samplerate if is_known else None)
