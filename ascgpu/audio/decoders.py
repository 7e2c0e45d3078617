"""Which library decodes a file, and joining the file's parts into samples of one format.

The rule looks only at the content. soundfile decodes intact FLAC and Ogg Vorbis, where it is
faster, and the few kinds that FFmpeg misreads. PyAV decodes everything else. Each is imported when
a file first needs it.
"""

import os
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from io import FileIO
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from ascgpu.audio import audiomoth, wav
from ascgpu.audio.blocks import (
    BLOCK_FRAMES,
    Block,
    BlockReader,
    Findings,
    LastPage,
    no_samples,
    undecodable,
)
from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.formats import SampleFormat
from ascgpu.core.errors import BadFile

_TOLERATED_SECONDS = 1.0  # between a header's length and the audio's
_PADDING_SECONDS = 0.1  # the same, in a file that also ends badly
_TYPICAL_FRAMES_A_BYTE = 3  # 44.1 kHz at 128 kbit/s
_MOST_FRAMES_A_BYTE = 256  # keeps a damaged header from suggesting a huge buffer
_MOST_COPIED_BYTES = 1 << 26
_FLAC_FIRST_BLOCK = b"\0\0\0\x22", b"\x80\0\0\x22"  # 34 bytes of STREAMINFO, maybe the last block
_OGG_HEADER_BYTES = 27  # the last of them counts the segments, whose sizes follow
_OGG_BEGINS, _OGG_ENDS = 2, 4  # flags of a page
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

# One of the files that were joined or chained, or else the whole, ready to be decoded.
_Part = Callable[[Findings], Iterator[Block]]


def _by_ffmpeg(
    content: ByteRange, findings: Findings, last_ogg_page: LastPage | None = None
) -> Iterator[Block]:
    from ascgpu.audio import ffmpeg

    return ffmpeg.decode(content, findings, last_ogg_page)


@contextmanager
def _for_soundfile(content: ByteRange) -> Iterator[FileIO | ByteRange]:
    """libsndfile reads a descriptor without the interpreter lock, but not a Python object."""
    if content.size > _MOST_COPIED_BYTES or not hasattr(os, "memfd_create"):
        try:
            yield (view := content.part(0, content.size))
        finally:
            view.raise_failure()
        return
    with FileIO(os.memfd_create("recording"), "w+") as copy:
        copy.write(content.read_at(0, content.size))
        copy.seek(0)
        yield copy


def _by_soundfile(content: ByteRange, findings: Findings) -> Iterator[Block]:
    """It stops at the first fault, or at the declared length. Both count as a cut."""
    import soundfile

    with _for_soundfile(content) as source:
        try:
            # libsndfile closes a descriptor, also when it refuses the file.
            handle = os.dup(source.fileno()) if isinstance(source, FileIO) else source
            file = soundfile.SoundFile(handle)
        except soundfile.LibsndfileError as error:
            raise undecodable(error.error_string) from error
        with file:
            # Otherwise soundfile seeks after every read, which fails where the length is unknown.
            file.seekable = lambda: False
            if findings.declared_seconds is None and file.frames < 1 << 62:
                findings.declared_seconds = file.frames / file.samplerate
            try:
                while len(samples := file.read(BLOCK_FRAMES, "float32", always_2d=True)):
                    yield Block(samples, file.samplerate)
            except soundfile.LibsndfileError:
                findings.is_cut = True
            if file.format == "FLAC" and source.tell() < content.size:
                findings.is_cut = True


def _flac(content: ByteRange, findings: Findings) -> Iterator[Block]:
    """FFmpeg takes over where libsndfile stops early."""
    delivered = 0
    for block in _by_soundfile(content, findings):
        delivered += len(block.samples)
        yield block
    if findings.is_cut:
        for samples, rate in _by_ffmpeg(content, findings):
            yield Block(samples[delivered:], rate)
            delivered = max(0, delivered - len(samples))


def _flac_parts(content: ByteRange) -> Iterator[_Part]:
    joined_at = (
        offset
        for offset in content.find_all(b"fLaC")
        if offset and content.read_at(offset + 4, 4) in _FLAC_FIRST_BLOCK
    )
    for start, stop in pairwise([0, *joined_at, content.size]):
        yield partial(_flac, content.part(start, stop))


class _OggPage(NamedTuple):
    start: int
    stop: int
    flags: int
    serial: bytes  # of its stream
    number: int  # within its stream
    granule: int  # 0 for headers


def _ogg_pages(content: ByteRange) -> Iterator[_OggPage]:
    """The pages whose checksums hold. Both libraries pass over the others without a word."""
    start = 0
    while start < content.size:
        head = content.read_at(start, _OGG_HEADER_BYTES + 255).ljust(_OGG_HEADER_BYTES, b"\0")
        segments = head[_OGG_HEADER_BYTES:][: head[_OGG_HEADER_BYTES - 1]]
        stop = start + _OGG_HEADER_BYTES + len(segments) + sum(segments)
        # Ogg's checksum is zlib's with the bits reversed, and its own field counts as zeros.
        page = content.read_at(start, stop - start).translate(_REVERSED_BITS)
        checksum = zlib.crc32(page[26:], zlib.crc32(page[:22] + bytes(4), 0xFFFFFFFF)) ^ 0xFFFFFFFF
        if head.startswith(b"OggS") and checksum.to_bytes(4) == page[22:26]:
            number = int.from_bytes(head[18:22], "little")
            granule = int.from_bytes(head[6:14], "little", signed=True)
            yield _OggPage(start, stop, head[5], head[14:18], number, granule)
            start = stop
        else:
            start += 1 + next(content.part(start + 1, content.size).find_all(b"OggS"), content.size)


def _ogg_link(
    content: ByteRange, pages: list[_OggPage], stop: int, findings: Findings
) -> Iterator[Block]:
    link, last = content.part(pages[0].start, stop), pages[-1]
    latest: dict[bytes, _OggPage] = {}  # of each stream
    for page in pages:
        if before := latest.get(page.serial):
            # A capture of a live stream goes straight from the headers to a later page.
            is_joining = not before.granule and before.stop == page.start
            findings.is_damaged |= page.number > before.number + 1 and not is_joining
        else:
            findings.is_damaged |= not page.flags & _OGG_BEGINS
        latest[page.serial] = page
    # A missing end flag alone says little: live streams have none.
    is_cut = last.stop < stop and not all(page.flags & _OGG_ENDS for page in latest.values())
    is_vorbis = len(latest) == 1 and link.read_at(_OGG_HEADER_BYTES + 1, 7) == b"\1vorbis"
    try:
        if findings.is_damaged:
            yield from _by_ffmpeg(
                link, findings, LastPage(last.start - pages[0].start, last.granule)
            )
        else:
            yield from (_by_soundfile if is_vorbis else _by_ffmpeg)(link, findings)
    except BadFile:
        if not pages[0].start:
            raise
        # A capture may stop within the headers of a link. The other links are still good.
        is_cut = True
        findings.is_loss_known = stop == content.size
    if is_cut:  # its length then came from the last page that is left
        findings.declared_seconds, findings.is_cut = None, True


def _ogg_parts(content: ByteRange) -> Iterator[_Part]:
    """The links of a chain. Each is an Ogg file of its own."""
    pages: list[_OggPage] = []
    for page in _ogg_pages(content):
        # Streams that play together, such as picture and sound, begin on adjacent pages.
        if pages and page.flags & _OGG_BEGINS and not pages[-1].flags & _OGG_BEGINS:
            yield partial(_ogg_link, content, pages, page.start)
            pages = []
        pages.append(page)
    if not pages:
        raise undecodable("it has no whole Ogg page")
    yield partial(_ogg_link, content, pages, content.size)


def _wav(content: ByteRange, header: wav.WavHeader, findings: Findings) -> Iterator[Block]:
    findings.declared_seconds = header.declared_seconds
    if header.format:
        samples = content.part(header.start, header.stop)
        yield from wav.sample_blocks(samples, header.format, header.is_low_aligned)
    elif header.stop > header.start:
        decode = _by_soundfile if header.needs_libsndfile else _by_ffmpeg
        yield from decode(content.part(0, header.stop), findings)
        if header.needs_libsndfile and header.is_stale:  # it may have stopped at the declared size
            findings.declared_seconds, findings.is_cut = None, True


def _wav_parts(content: ByteRange, path: str) -> Iterator[_Part]:
    while True:
        head = content.read_at(0, wav.HEAD_BYTES)
        header = wav.parse_header(content, head)
        if header.format and audiomoth.is_triggered(header, head, path):
            yield partial(audiomoth.expanded, content, header, header.format)
        else:
            yield partial(_wav, content, header)
        if header.next_file is None:
            return
        content = content.part(header.next_file, content.size)


def _parts(content: ByteRange, path: str) -> Iterator[_Part]:
    content = wav.without_id3_tags(content)
    head = content.read_at(0, wav.HEAD_BYTES)
    if wav.is_wav(head):
        yield from _wav_parts(content, path)
    elif head.startswith(b"OggS"):
        yield from _ogg_parts(content)
    elif head.startswith(b"fLaC"):
        yield from _flac_parts(content)
    elif head.startswith(b"FORM\0\0\0\0"):  # an AIFF that was written to a pipe
        yield partial(_by_soundfile, content)
    elif head.startswith(b"\x93NUMPY"):
        raise BadFile(
            "cannot be decoded; "
            "arrays need data.input=logmel or features, and a model trained that way"
        )
    else:
        yield partial(_by_ffmpeg, content)


def _with_channels(samples: np.ndarray, channels: int) -> np.ndarray:
    """Channels are repeated or dropped. Averaging could cancel them."""
    if samples.shape[1] == channels:
        return samples
    return samples.take(np.arange(channels) % samples.shape[1], axis=1)


def _conformed(first: Block, rest: Iterator[Block]) -> Iterator[np.ndarray]:
    """All samples at the rate and with the channels that the recording starts with."""
    yield first.samples
    channels = first.samples.shape[1]
    for rate, blocks in groupby(rest, lambda block: block.rate):
        pieces = (_with_channels(block.samples, channels) for block in blocks)
        if rate == first.rate:
            yield from pieces
            continue
        import soxr

        resampler = soxr.ResampleStream(rate, first.rate, channels)
        yield from map(resampler.resample_chunk, pieces)
        yield resampler.resample_chunk(np.empty((0, channels), np.float32), last=True)


def length_disagreement(declared_seconds: float | None, held_seconds: float) -> str | None:
    if declared_seconds is None or abs(declared_seconds - held_seconds) <= _TOLERATED_SECONDS:
        return None
    return f"declares {declared_seconds:.1f} s but holds {held_seconds:.1f} s"


class Decoder:
    """Delivers a file's samples in order. Its blocks do not depend on the sizes asked for."""

    def __init__(self, content: ByteRange, path: str) -> None:
        self._findings: list[Findings] = []  # of each part that was begun
        # These three cover the parts that were read to their end.
        self._held_seconds = 0.0
        self._declared_seconds = 0.0  # a part that declares nothing counts with what it holds
        self._is_cut = False
        self._blocks = self._all_blocks(content, path)
        first = next(self._blocks, None)
        if first is None:
            raise undecodable("no part of it is whole") if self._is_cut else no_samples()
        self.format = SampleFormat(first.rate, first.samples.shape[1], "float32")
        declared_frames = round((self._findings[-1].declared_seconds or 0) * first.rate)
        self.expected_frames = min(
            declared_frames or content.size * _TYPICAL_FRAMES_A_BYTE,
            content.size * _MOST_FRAMES_A_BYTE,
        )
        self._reader = BlockReader(_conformed(first, self._blocks))

    def _all_blocks(self, content: ByteRange, path: str) -> Generator[Block]:
        for part in _parts(content, path):
            self._findings.append(findings := Findings())
            held = 0.0
            for block in part(findings):
                if len(block.samples):
                    held += len(block.samples) / block.rate
                    yield block
            declared = findings.declared_seconds
            self._held_seconds += held
            self._declared_seconds += held if declared is None else declared
            # What follows all of the declared audio is no cut, but some tag.
            is_complete = held and declared is not None and held > declared - _PADDING_SECONDS
            self._is_cut |= findings.is_cut and not is_complete

    def take(self, frames: int) -> Iterator[np.ndarray]:
        return self._reader.take(frames)

    def disagreement(self) -> str | None:
        remarks = []
        if length := length_disagreement(self._declared_seconds, self._held_seconds):
            remarks.append(length)
        elif self._is_cut:
            remarks.append(f"is cut off or damaged, and holds {self._held_seconds:.1f} s")
        lost = sum(findings.lost_seconds for findings in self._findings)
        if not all(findings.is_loss_known for findings in self._findings):
            remarks.append(
                "is damaged, and the time lost is not known: later times may be early or late "
                f"({lost:.2f} s of silence were put in as a guess)"
            )
        elif any(findings.is_damaged for findings in self._findings):
            remarks.append(f"is damaged: {lost:.2f} s were lost, and count as silence")
        return "; it ".join(remarks) or None

    def close(self) -> None:
        self._blocks.close()
