"""An AudioMoth in triggered mode replaces each quiet stretch by one sector that counts it.

That sector is aligned to 512 bytes of the file. Its first 32 samples are +1 or -1: the bits, lowest
first, of the number of sectors that it stands for. Its other samples are 0.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ascgpu.audio.blocks import Block, Findings, silence
from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.formats import SampleFormat
from ascgpu.audio.wav import HEAD_BYTES, WavHeader, opened, sample_blocks
from ascgpu.core.errors import BadFile

_SECTOR_BYTES, _SECTOR_SAMPLES, _COUNT_BITS = 512, 256, 32
_MOST_SECTORS = 1 << 23  # the device keeps a recording under 4 GiB, its silence included
_TRIGGERED_NAME = re.compile(r"\d{6}T(?![a-z\d])[^/\\]*$", re.IGNORECASE)


def is_triggered(header: WavHeader, head: bytes, path: str) -> bool:
    """By the device's comment or its way of naming files. Searching all audio would be slow."""
    if header.format is None or (header.format.channels, header.format.encoding) != (1, "int16"):
        return False
    comment = head[: header.start].partition(b"AudioMoth")[2].partition(b"\0")[0].lower()
    return b"threshold" in comment or b"trigger" in comment or bool(_TRIGGERED_NAME.search(path))


def _counting_sectors(content: ByteRange, start: int) -> Iterator[tuple[int, int]]:
    """The offset of each, and the number of sectors that it stands for."""
    offset = start + -start % _SECTOR_BYTES
    for piece in content.part(offset, content.size).pieces(1 << 20):
        whole = len(piece) // _SECTOR_BYTES * _SECTOR_SAMPLES
        sectors = np.frombuffer(piece, "<i2", whole).reshape(-1, _SECTOR_SAMPLES)
        bits, rest = sectors[:, :_COUNT_BITS], sectors[:, _COUNT_BITS:]
        for index in np.flatnonzero((np.abs(bits) == 1).all(1) & ~rest.any(1)).tolist():
            count = int((bits[index] > 0) @ (1 << np.arange(_COUNT_BITS)))
            if count:
                yield offset + index * _SECTOR_BYTES, count
        offset += len(piece)


def has_gaps(path: Path) -> bool:
    """Whether an editor shows other times than the true ones. A bad file is reported elsewhere."""
    if path.is_file():
        with suppress(OSError, BadFile), opened(path) as (content, header):
            if header and is_triggered(header, content.read_at(0, HEAD_BYTES), str(path)):
                sectors = _counting_sectors(content.part(0, header.stop), header.start)
                return any(count > 1 for _, count in sectors)
    return False


def expanded(
    content: ByteRange, header: WavHeader, format: SampleFormat, findings: Findings
) -> Iterator[Block]:
    """The recording with zeros for its quiet stretches, so that its times are true."""
    gaps = list(_counting_sectors(content.part(0, header.stop), header.start))
    omitted_sectors = sum(count - 1 for _, count in gaps)
    omitted_seconds = omitted_sectors * _SECTOR_SAMPLES / format.rate
    if omitted_sectors > _MOST_SECTORS:
        raise BadFile(
            f"is damaged: its quiet gaps add up to {omitted_seconds / 3600:.0f} hours, "
            "more than an AudioMoth puts in one file"
        )
    if header.declared_seconds is not None:
        findings.declared_seconds = header.declared_seconds + omitted_seconds
    position = header.start
    for offset, count in gaps:
        yield from sample_blocks(content.part(position, offset), format)
        yield from silence(count * _SECTOR_SAMPLES, 1, format.rate)
        position = offset + _SECTOR_BYTES
    yield from sample_blocks(content.part(position, header.stop), format)
