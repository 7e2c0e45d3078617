"""WAV files (RIFF, RIFX, RF64, BW64 and Wave64): headers, and samples that need no decoder."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascgpu.audio import chunks
from ascgpu.audio.byte_range import ByteOrder, ByteRange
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
_MISREAD_BY_FFMPEG = 0x38, 0x40  # NMS and G.721 ADPCM. It misreads big-endian samples too.
_FORMAT_BYTES = 26  # as far as the tag inside an extensible format
_MOST_CHANNELS = 1024
_RATES = range(1, 1 << 24)


class WavHeader(NamedTuple):
    format: SampleFormat | None  # None if the samples need a decoder
    start: int  # the samples' true extent in the file, in bytes
    stop: int
    declared_seconds: float | None
    next_file: int | None  # where another WAV file was joined on
    is_low_aligned: bool  # 24 bits in the low bytes of 32, as ALSA writes them
    needs_libsndfile: bool


class _Layout(NamedTuple):
    format_body: bytes
    start: int
    stop: int
    declared_size: int
    next_file: int | None = None


def is_wav(head: bytes) -> bool:
    if head[8:12] == b"WAVE":
        return head[:4] in (b"RIFF", b"RF64", b"BW64", b"RIFX")
    return head[:4] == b"riff" and head[24:28] == b"wave"


def _byte_order(head: bytes) -> ByteOrder:
    return "big" if head[:4] == b"RIFX" else "little"


def _riff_layout(content: ByteRange, head: bytes, order: ByteOrder) -> _Layout:
    def read(offset: int, count: int) -> bytes:
        if offset + count <= len(head):
            return head[offset : offset + count]
        return content.read_at(offset, count)

    riff_size = int.from_bytes(head[4:8], order)
    format_body, long_size = b"", None
    offset, start, declared_size = 12, 0, 0
    while not (start and format_body):
        chunk = read(offset, 8)
        if len(chunk) < 8 or not any(chunk):
            raise undecodable("its WAV header is incomplete")
        name, size = chunk[:4], int.from_bytes(chunk[4:], order)
        if name == b"fmt ":
            format_body = read(offset + 8, min(size, _FORMAT_BYTES))
        elif name == b"ds64":
            riff_size = int.from_bytes(read(offset + 8, 8), order)
            long_size = int.from_bytes(read(offset + 16, 8), order)
        elif name == b"data":
            start = offset + 8
            declared_size = size = size if long_size is None else long_size
        offset = chunks.next_chunk(content, offset + 8, size)

    riff_end, next_file = 8 + riff_size, None
    if start <= riff_end < content.size:
        for boundary in riff_end, riff_end + 1:
            if is_wav(read(boundary, 12)):
                content, next_file = content.part(0, boundary), boundary
    stop = chunks.end_of_audio(content, start, declared_size, riff_end, order)
    return _Layout(format_body, start, stop, declared_size, next_file)


def _wave64_layout(content: ByteRange) -> _Layout:
    """Its chunks have names of 16 bytes, sizes of 8 that count those 24, and padding to 8."""
    format_body, offset = b"", 40
    while True:
        chunk = content.read_at(offset, 24)
        if len(chunk) < 24 or not any(chunk):
            raise undecodable("its WAV header is incomplete")
        start, size = offset + 24, max(0, int.from_bytes(chunk[16:], "little") - 24)
        offset = start + size + -size % 8
        if chunk.startswith(b"fmt "):
            format_body = content.read_at(start, min(size, _FORMAT_BYTES))
        elif chunk.startswith(b"data"):
            following_size = int.from_bytes(content.read_at(offset + 16, 8), "little")
            is_followed = any(content.read_at(offset, 4)) and (
                24 <= following_size <= content.size - offset
            )
            is_finished = offset == content.size or is_followed
            return _Layout(format_body, start, start + size if is_finished else content.size, size)


def parse_header(content: ByteRange, head: bytes) -> WavHeader:
    """`head` is the start of `content`, already read."""
    order = _byte_order(head)
    body, start, stop, declared_size, next_file = (
        _wave64_layout(content) if head[:4] == b"riff" else _riff_layout(content, head, order)
    )
    if len(body) < 16:
        raise undecodable("its WAV header states no format")
    fields = struct.unpack_from("<HHIIHH" if order == "little" else ">HHIIHH", body)
    tag, channels, rate, byte_rate, frame_bytes, bits = fields
    if not 0 < channels <= _MOST_CHANNELS or rate not in _RATES:
        raise undecodable(f"its WAV header states {channels} channels at {rate} Hz")
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(body[24:26], order)

    is_padded = bits == 24 and frame_bytes == 4 * channels
    sample_bytes = 4 if is_padded else (bits + 7) // 8
    format = None
    if order == "little" and (encoding := _ENCODINGS.get((tag, sample_bytes))):
        format, byte_rate = SampleFormat(rate, channels, encoding), rate * channels * sample_bytes
    is_piped = start + declared_size > stop and chunks.is_placeholder(declared_size)
    return WavHeader(
        format,
        start,
        stop,
        None if is_piped or not byte_rate else declared_size / byte_rate,
        next_file,
        is_padded and _uses_low_bytes(content.part(start, stop)),
        order == "big" or tag in _MISREAD_BY_FFMPEG,
    )


def for_decoder(content: ByteRange, header: WavHeader) -> ByteRange:
    """The file up to the end of its samples, with sizes that say so."""
    magic, content = content.read_at(0, 4), content.part(0, header.stop)
    if magic == b"riff":
        content = content.patched(16, header.stop.to_bytes(8, "little"))
        data_size = 24 + header.stop - header.start
        return content.patched(header.start - 8, data_size.to_bytes(8, "little"))
    if magic not in (b"RIFF", b"RIFX"):  # RF64, whose sizes FFmpeg is told to ignore
        return content
    order = _byte_order(magic)
    content = content.with_size_field(4, header.stop - 8, order)
    return content.with_size_field(header.start - 4, header.stop - header.start, order)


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
