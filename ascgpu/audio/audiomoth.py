"""An AudioMoth in triggered mode replaces each quiet stretch by one sector that counts it.

That sector is aligned to 512 bytes of the file. Its first 32 samples are +1 or -1: the bits, lowest
first, of the number of sectors that it stands for. Its other samples are 0.
"""

import re
from collections.abc import Iterator

import numpy as np

from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.formats import SampleFormat
from ascgpu.audio.stream import BLOCK_FRAMES, Block, Stream
from ascgpu.audio.wav import WavHeader, sample_blocks

_SECTOR_BYTES, _SECTOR_SAMPLES, _COUNT_BITS = 512, 256, 32
_MOST_SECTORS = 1 << 23  # the device keeps a recording under 4 GiB, its silence included
_TRIGGERED_NAME = re.compile(r"\d{6}T(?![a-z\d])[^/\\]*$", re.IGNORECASE)
_TRIGGERED_COMMENT = re.compile(rb"AudioMoth[^\0]*(?:[Tt]hreshold|[Tt]rigger)")


def is_triggered(header: WavHeader, head: bytes, path: str) -> bool:
    """By the device's comment or its way of naming files. Searching all audio would be slow."""
    format = header.format
    return (
        format is not None
        and (format.channels, format.encoding) == (1, "int16")
        and bool(_TRIGGERED_COMMENT.search(head, 0, header.start) or _TRIGGERED_NAME.search(path))
    )


def _counting_sectors(content: ByteRange, start: int) -> Iterator[tuple[int, int]]:
    """The offset of each, and the number of sectors that it stands for."""
    offset = start + -start % _SECTOR_BYTES
    for piece in content.part(offset, content.size).pieces(1 << 20):
        whole = len(piece) // _SECTOR_BYTES * _SECTOR_SAMPLES
        sectors = np.frombuffer(piece, "<i2", whole).reshape(-1, _SECTOR_SAMPLES)
        bits, rest = sectors[:, :_COUNT_BITS], sectors[:, _COUNT_BITS:]
        for index in np.flatnonzero((np.abs(bits) == 1).all(1) & ~rest.any(1)).tolist():
            count = int((bits[index] > 0) @ (1 << np.arange(_COUNT_BITS)))
            if 0 < count <= _MOST_SECTORS:
                yield offset + index * _SECTOR_BYTES, count
        offset += len(piece)


def expanded(content: ByteRange, header: WavHeader, format: SampleFormat) -> Stream:
    """The recording with zeros for its quiet stretches, so that its times are true."""

    def blocks() -> Iterator[Block]:
        position = header.start
        for offset, count in _counting_sectors(content.part(0, header.stop), header.start):
            yield from sample_blocks(content.part(position, offset), format)
            for remaining in range(count * _SECTOR_SAMPLES, 0, -BLOCK_FRAMES):
                yield Block(np.zeros((min(remaining, BLOCK_FRAMES), 1), np.float32), format.rate)
            stream.omitted_seconds += (count - 1) * _SECTOR_SAMPLES / format.rate
            position = offset + _SECTOR_BYTES
        yield from sample_blocks(content.part(position, header.stop), format)

    stream = Stream(blocks(), header.declared_seconds)
    return stream
