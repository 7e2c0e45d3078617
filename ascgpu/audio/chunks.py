"""The chunks and tags that surround audio, and how to tell them from it."""

import re

import numpy as np

from ascgpu.audio.byte_range import ByteOrder, ByteRange

_KNOWN_CHUNK = re.compile(
    rb"fmt |data|fact|LIST|id3 |ID3 |guan|bext|iXML|axml|cue |smpl|JUNK|junk|PAD |PEAK|_PMX|wamd"
)
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_ID3V2_HEADER = re.compile(rb"ID3[\2-\4]\0.[\0-\x7f]{4}", re.DOTALL)
_ID3V1_BYTES = 128
_MOST_METADATA_BYTES = 1 << 22  # leaves room for a cover picture
_MOST_TRAILING_CHUNKS = 64
_SECTOR_BYTES = 512


def _id3v2_size(head: bytes) -> int:
    """The size of the ID3v2 tag that `head` starts with, or 0."""
    if not _ID3V2_HEADER.match(head):
        return 0
    footer = 10 if head[5] & 0x10 else 0
    return 10 + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]) + footer


def without_id3_tags(content: ByteRange) -> ByteRange:
    """Taggers put these around files of any kind."""
    while tag_size := _id3v2_size(content.read_at(0, 10)):
        content = content.part(tag_size, content.size)
    last_tag = content.size - _ID3V1_BYTES
    has_last_tag = last_tag > 0 and content.read_at(last_tag, 3) == b"TAG"
    return content.part(0, last_tag) if has_last_tag else content


def is_placeholder(size: int) -> bool:
    """A program that writes to a pipe declares about the largest signed or unsigned size."""
    return size >> 24 in (0x7F, 0x80, 0xFF) or size >> 62 > 0


def is_chunk_name(name: bytes) -> bool:
    return bool(_CHUNK_NAME.match(name))


def next_chunk(content: ByteRange, body_start: int, body_size: int) -> int:
    """A body of odd size is followed by a byte of padding, which some writers forget."""
    end = body_start + body_size
    return end + 1 if body_size % 2 and not _KNOWN_CHUNK.match(content.read_at(end, 4)) else end


def _is_metadata(content: ByteRange, offset: int, order: ByteOrder) -> bool:
    """Whether chunks and tags lead from `offset` exactly to the end, as samples never do."""
    for _ in range(_MOST_TRAILING_CHUNKS):
        head, remaining = content.read_at(offset, 10), content.size - offset
        if head.startswith(b"APETAGEX") or (head.startswith(b"TAG") and remaining == _ID3V1_BYTES):
            return True
        if tag_size := _id3v2_size(head):
            offset += tag_size
        elif remaining >= 8 and is_chunk_name(head):
            offset = next_chunk(content, offset + 8, int.from_bytes(head[4:8], order))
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
    for tag in rb"ID3", rb"TAG", rb"APETAGEX":
        starts += [match.start() for match in re.finditer(tag, tail)]
    offsets = (first + start for start in sorted(starts))
    return next((at for at in offsets if _is_metadata(content, at, order)), content.size)


def end_of_audio(
    content: ByteRange, start: int, declared_size: int, declared_file_end: int, order: ByteOrder
) -> int:
    """Where the samples that begin at `start` really end, whatever size the header declares."""
    declared_end = start + declared_size
    if content.size in (declared_end, declared_end + declared_size % 2):
        return declared_end
    if declared_end < content.size:
        following = next_chunk(content, start, declared_size)
        if (
            _KNOWN_CHUNK.match(content.read_at(following, 4))
            or _id3v2_size(content.read_at(following, 10))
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
