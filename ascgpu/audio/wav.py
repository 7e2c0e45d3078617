"""WAV files (RIFF, RIFX, RF64 and BW64): their headers, and samples that need no decoder."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascgpu.audio import chunks
from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.formats import Encoding, SampleFormat, to_floats
from ascgpu.audio.stream import BLOCK_FRAMES, Block, undecodable

HEAD_BYTES = 1024  # one read of this many holds most headers whole

_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_ENCODINGS: dict[tuple[int, int], Encoding] = {  # by format tag and bytes a sample
    (_INTEGER, 2): "int16",
    (_INTEGER, 3): "int24",
    (_INTEGER, 4): "int32",
    (_FLOAT, 4): "float32",
}
_MOST_CHANNELS = 1024
_RATES = range(1, 1 << 24)


class WavHeader(NamedTuple):
    format: SampleFormat | None  # None if the samples need a decoder
    start: int  # the samples' true extent in the file, in bytes
    stop: int
    declared_seconds: float | None
    next_file: int | None  # where another WAV file was joined on
    is_low_aligned: bool  # 24 bits in the low bytes of 32, as ALSA writes them


def is_wav(head: bytes) -> bool:
    return head[8:12] == b"WAVE" and head[:4] in (b"RIFF", b"RF64", b"BW64", b"RIFX")


def _parse_format(body: bytes, order: chunks.ByteOrder) -> tuple[SampleFormat | None, int, int]:
    """From a `fmt ` chunk: the format, the bytes a second, and the bits that a sample uses."""
    if len(body) < 16:
        raise undecodable("its WAV header states no format")
    layout = "<HHIIHH" if order == "little" else ">HHIIHH"
    tag, channels, rate, byte_rate, frame_bytes, bits = struct.unpack_from(layout, body)
    if not 0 < channels <= _MOST_CHANNELS or rate not in _RATES:
        raise undecodable(f"its WAV header states {channels} channels at {rate} Hz")
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(body[24:26], order)
    sample_bytes = 4 if bits == 24 and frame_bytes == 4 * channels else (bits + 7) // 8
    encoding = _ENCODINGS.get((tag, sample_bytes))
    if encoding is None or order == "big":
        return None, byte_rate, bits
    return SampleFormat(rate, channels, encoding), rate * channels * sample_bytes, bits


def _is_placeholder(size: int) -> bool:
    """A program that writes to a pipe declares about the largest signed or unsigned size."""
    return size >> 24 in (0x7F, 0x80, 0xFF) or size >> 62 > 0


def parse_header(content: ByteRange, head: bytes) -> WavHeader:
    """`head` is the start of `content`, already read."""

    def read(offset: int, count: int) -> bytes:
        if offset + count <= len(head):
            return head[offset : offset + count]
        return content.read_at(offset, count)

    order: chunks.ByteOrder = "big" if head[:4] == b"RIFX" else "little"
    riff_size = int.from_bytes(head[4:8], order)
    format_body, long_size = b"", None
    offset = 12
    start = declared_size = 0
    while not (start and format_body):
        chunk = read(offset, 8)
        if len(chunk) < 8 or not any(chunk):
            raise undecodable("its WAV header is incomplete")
        name, size = chunk[:4], int.from_bytes(chunk[4:], order)
        if name == b"fmt ":
            format_body = read(offset + 8, min(size, 26))
        elif name == b"ds64":
            riff_size = int.from_bytes(read(offset + 8, 8), order)
            long_size = int.from_bytes(read(offset + 16, 8), order)
        elif name == b"data":
            start = offset + 8
            declared_size = size = size if long_size is None else long_size
        offset = chunks.next_chunk(content, offset + 8, size)

    format, byte_rate, bits = _parse_format(format_body, order)
    riff_end, next_file = 8 + riff_size, None
    if start < riff_end < content.size:
        for boundary in riff_end, riff_end + 1:
            if is_wav(read(boundary, 12)):
                content, next_file = content.part(0, boundary), boundary
    stop = chunks.end_of_audio(content, start, declared_size, riff_end, order)
    is_unstated = not byte_rate or (start + declared_size > stop and _is_placeholder(declared_size))
    declared_seconds = None if is_unstated else declared_size / byte_rate
    is_low_aligned = (
        format is not None
        and (format.encoding, bits) == ("int32", 24)
        and _uses_low_bytes(content.part(start, stop))
    )
    return WavHeader(format, start, stop, declared_seconds, next_file, is_low_aligned)


def _uses_low_bytes(words: ByteRange) -> bool:
    """The header cannot tell which 24 bits of 32 are meant, but the first sound does."""
    for piece in words.pieces(1 << 16):
        if piece.count(0) < len(piece):
            return any(piece[::4])
    return False


def sample_blocks(
    samples: ByteRange, format: SampleFormat, is_low_aligned: bool = False
) -> Iterator[Block]:
    for piece in samples.pieces(BLOCK_FRAMES * format.frame_bytes):
        frames = len(piece) // format.frame_bytes
        raw = np.frombuffer(piece, np.uint8, frames * format.frame_bytes)
        if is_low_aligned:
            raw = (raw.view("<u4") << 8).view(np.uint8)
        yield Block(to_floats(raw.reshape(frames, format.frame_bytes), format), format.rate)
