"""WAV files (RIFF, RIFX, RF64, BW64 and Wave64): headers, tags, and plain samples."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ascgpu.audio.blocks import BLOCK_FRAMES, Block, undecodable
from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.formats import Encoding, SampleFormat, to_floats

ByteOrder = Literal["little", "big"]

HEAD_BYTES = 1024  # one read of this many holds most headers whole

_INTEGER, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_ENCODINGS: dict[tuple[int, int], Encoding] = {  # by format tag and bytes a sample
    (_INTEGER, 2): "int16",
    (_INTEGER, 3): "int24",
    (_INTEGER, 4): "int32",
    (_FLOAT, 4): "float32",
}
_MISREAD_BY_FFMPEG = 0x38, 0x40  # NMS and G.721 ADPCM
_FORMAT_BYTES = 26  # as far as the tag inside an extensible format
_MOST_CHANNELS = 1024
_RATES = range(1, 1 << 24)

_KNOWN_CHUNKS = {
    *(b"fmt ", b"data", b"fact", b"LIST", b"id3 ", b"ID3 ", b"guan", b"bext", b"iXML"),
    *(b"axml", b"cue ", b"smpl", b"JUNK", b"junk", b"PAD ", b"PEAK", b"_PMX", b"wamd"),
}
_ID3V2_STARTS = b"ID3\2\0", b"ID3\3\0", b"ID3\4\0"
_ID3V1_BYTES = 128
_MOST_METADATA_BYTES = 1 << 22  # leaves room for a cover picture
_TAG_BYTES = 1 << 14
_MOST_TRAILING_CHUNKS = 64
_SECTOR_BYTES = 512


class WavHeader(NamedTuple):
    format: SampleFormat | None  # None if the samples need a decoder
    start: int  # the samples' true extent in the file, in bytes
    stop: int
    declared_seconds: float | None
    is_stale: bool  # there are more samples than it declares
    next_file: int | None  # where another WAV file was joined on
    is_low_aligned: bool  # 24 bits in the low bytes of 32, as ALSA writes them
    needs_libsndfile: bool  # FFmpeg also misreads big-endian samples, and unfinished Wave64


class _Layout(NamedTuple):
    format_body: bytes
    start: int
    stop: int
    declared_size: int
    next_file: int | None = None


def id3v2_size(head: bytes) -> int:
    """The size of the ID3v2 tag that `head` starts with, or 0."""
    if len(head) < 10 or head[:5] not in _ID3V2_STARTS or not head[6:10].isascii():
        return 0
    footer = 10 if head[5] & 0x10 else 0
    return 10 + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]) + footer


def without_id3_tags(content: ByteRange) -> ByteRange:
    """Taggers put these around files of any kind."""
    while tag_size := id3v2_size(content.read_at(0, 10)):
        content = content.part(tag_size, content.size)
    last_tag = content.size - _ID3V1_BYTES
    has_last_tag = last_tag > 0 and content.read_at(last_tag, 3) == b"TAG"
    return content.part(0, last_tag) if has_last_tag else content


def _is_placeholder(size: int) -> bool:
    """A program that writes to a pipe declares about the largest signed or unsigned size."""
    return size >> 24 in (0x7F, 0x80, 0xFF) or size >> 62 > 0


def is_chunk_name(name: bytes) -> bool:
    return len(name) >= 4 and all(32 <= letter < 127 for letter in name[:4])


def _next_chunk(content: ByteRange, body_start: int, body_size: int) -> int:
    """A body of odd size is followed by a byte of padding, which some writers forget."""
    end = body_start + body_size
    return end + 1 if body_size % 2 and content.read_at(end, 4) not in _KNOWN_CHUNKS else end


def _is_metadata(content: ByteRange, offset: int, order: ByteOrder) -> bool:
    """Whether chunks and tags lead from `offset` exactly to the end, as samples never do."""
    for _ in range(_MOST_TRAILING_CHUNKS):
        head, remaining = content.read_at(offset, 10), content.size - offset
        if head.startswith(b"APETAGEX") or (head.startswith(b"TAG") and remaining == _ID3V1_BYTES):
            return True
        if tag_size := id3v2_size(head):
            offset += tag_size
        elif remaining >= 8 and is_chunk_name(head):
            offset = _next_chunk(content, offset + 8, int.from_bytes(head[4:8], order))
        else:
            return False
        if offset - content.size in (0, 1):  # the last padding may be missing
            return True
    return False


def _start_of_trailing_metadata(content: ByteRange, earliest: int, order: ByteOrder) -> int:
    first = max(earliest, content.size - _MOST_METADATA_BYTES)
    tail = content.read_at(first, _MOST_METADATA_BYTES)
    values = np.frombuffer(tail, np.uint8)
    # A chunk starts with four printable characters and a size whose highest byte is 0.
    printable = values - np.uint8(32) < 95
    is_start = printable[:-7] & printable[1:-6] & printable[2:-5] & printable[3:-4]
    is_start &= (values[7:] if order == "little" else values[4:-3]) == 0
    starts = np.flatnonzero(is_start).tolist()
    for tag in b"ID3", b"TAG", b"APETAGEX":
        starts += ByteRange(tail, 0, len(tail)).find_all(tag)
    offsets = (first + start for start in sorted(starts))
    return next((at for at in offsets if _is_metadata(content, at, order)), content.size)


def _end_of_audio(
    content: ByteRange, start: int, declared_size: int, declared_file_end: int, order: ByteOrder
) -> int:
    """Where the samples that begin at `start` really end, whatever size the header declares."""
    declared_end = start + declared_size
    if content.size in (declared_end, declared_end + declared_size % 2):
        return declared_end
    if declared_end < content.size:
        following = _next_chunk(content, start, declared_size)
        if (
            content.read_at(following, 4) in _KNOWN_CHUNKS
            or id3v2_size(content.read_at(following, 10))
            or _is_metadata(content, following, order)
            or _is_metadata(content.part(0, declared_file_end), following, order)
        ):
            return declared_end
    end = _start_of_trailing_metadata(content, start, order)
    if declared_size and declared_end < end:
        # A recorder writes a sector or more at a time, and may reserve space as zeros.
        surplus = content.part(declared_end, end)
        if surplus.size < _SECTOR_BYTES or not any(
            piece.count(0) < len(piece) for piece in surplus.pieces(1 << 16)
        ):
            return declared_end
    return end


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
        offset = _next_chunk(content, offset + 8, size)

    riff_end, next_file = 8 + riff_size, None
    if start <= riff_end < content.size:
        for boundary in riff_end, riff_end + 1:
            if is_wav(read(boundary, 12)):
                content, next_file = content.part(0, boundary), boundary
    stop = _end_of_audio(content, start, declared_size, riff_end, order)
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
    is_piped = start + declared_size > stop and _is_placeholder(declared_size)
    return WavHeader(
        format,
        start,
        stop,
        None if is_piped or not byte_rate else declared_size / byte_rate,
        stop - start > declared_size,
        next_file,
        is_padded and _uses_low_bytes(content.part(start, stop)),
        head[:4] in (b"RIFX", b"riff") or tag in _MISREAD_BY_FFMPEG,
    )


@contextmanager
def opened(path: Path) -> Iterator[tuple[ByteRange, WavHeader | None]]:
    """A regular file's content and, if it is a WAV file, its header."""
    with FileIO(path) as file:
        content = ByteRange(file, 0, path.stat().st_size)
        head = content.read_at(0, HEAD_BYTES)
        yield content, parse_header(content, head) if is_wav(head) else None


def metadata(path: Path) -> bytes:
    """What lies before and after a WAV file's samples. Other formats have their tags first."""
    with opened(path) as (content, header):
        if not header:
            return content.read_at(0, _TAG_BYTES)
        before = content.read_at(0, min(header.start, _MOST_METADATA_BYTES))
        return before + content.read_at(header.stop, _MOST_METADATA_BYTES)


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
