"""Which library decodes a file, and joining the file's parts into samples of one format.

The rule looks only at the content. soundfile decodes FLAC and Ogg Vorbis, where it is faster, and
the three kinds of WAV that FFmpeg misreads. PyAV decodes everything else. Each is imported when a
file first needs it.
"""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing
from itertools import groupby, pairwise

import numpy as np

from ascgpu.audio import audiomoth, chunks, mending, ogg, wav
from ascgpu.audio.blocks import BlockReader
from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.formats import SampleFormat
from ascgpu.audio.stream import Block, Stream, no_samples, undecodable
from ascgpu.core.errors import BadFile

_FLAC_FIRST_BLOCK = b"\0\0\0\x22", b"\x80\0\0\x22"  # 34 bytes of STREAMINFO, maybe the last block
_TYPICAL_FRAMES_A_BYTE = 3  # 44.1 kHz at 128 kbit/s
_MOST_FRAMES_A_BYTE = 256  # keeps a damaged header from suggesting a huge buffer


def _open_stream(content: ByteRange, with_soundfile: bool) -> AbstractContextManager[Stream]:
    if with_soundfile:
        from ascgpu.audio import libsndfile

        return libsndfile.open_stream(content)
    from ascgpu.audio import ffmpeg

    return ffmpeg.open_stream(content)


def _wav_streams(content: ByteRange, path: str) -> Iterator[Stream]:
    while True:
        head = content.read_at(0, wav.HEAD_BYTES)
        header = wav.parse_header(content, head)
        if header.format and audiomoth.is_triggered(header, head, path):
            yield audiomoth.expanded(content, header, header.format)
        elif header.format:
            samples = content.part(header.start, header.stop)
            blocks = wav.sample_blocks(samples, header.format, header.is_low_aligned)
            yield Stream(blocks, header.declared_seconds)
        elif header.stop > header.start:
            with _open_stream(wav.for_decoder(content, header), header.needs_libsndfile) as stream:
                stream.declared_seconds = header.declared_seconds
                yield stream
        if header.next_file is None:
            return
        content = content.part(header.next_file, content.size)


def _ogg_streams(content: ByteRange) -> Iterator[Stream]:
    for index, link in enumerate(ogg.links(content)):
        is_cut = ogg.is_cut(link)
        try:
            with _open_stream(link, ogg.is_vorbis_alone(link)) as stream:
                if is_cut:  # its length then comes from the last page that is left
                    stream.declared_seconds, stream.is_broken = None, True
                yield stream
        except BadFile:
            if not index:
                raise
            # A capture may stop within the headers of a link. The other links are still good.
            yield Stream(iter(()), is_broken=True)


def _flac_streams(content: ByteRange) -> Iterator[Stream]:
    joined_at = (
        offset
        for offset in content.find_all(b"fLaC")
        if offset and content.read_at(offset + 4, 4) in _FLAC_FIRST_BLOCK
    )
    for start, stop in pairwise([0, *joined_at, content.size]):
        with _open_stream(content.part(start, stop), with_soundfile=True) as stream:
            yield stream


def _streams(content: ByteRange, path: str) -> Generator[Stream, None, None]:
    """The parts of a chained or joined file, or else the whole. Each is open until the next."""
    content = chunks.without_id3_tags(content)
    head = content.read_at(0, wav.HEAD_BYTES)
    if wav.is_wav(head):
        yield from _wav_streams(content, path)
    elif head.startswith(b"OggS"):
        yield from _ogg_streams(content)
    elif head.startswith(b"fLaC"):
        yield from _flac_streams(content)
    elif head.startswith(b"\x93NUMPY"):
        raise BadFile(
            "cannot be decoded; "
            "arrays need data.input=logmel or features, and a model trained that way"
        )
    else:
        content, declared_ratio = mending.mend(content)
        with _open_stream(content, with_soundfile=False) as stream:
            stream.declared_ratio = declared_ratio
            yield stream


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


class Decoder:
    """Delivers a file's samples in order. Its blocks do not depend on the sizes asked for."""

    def __init__(self, content: ByteRange, path: str) -> None:
        # These two cover the parts that were read to their end.
        self.declared_seconds = 0.0  # a part that declares nothing counts with what it holds
        self.is_broken = False  # a part that declares nothing is cut or damaged
        self._part_seconds: float | None = None
        self._blocks = self._all_blocks(content, path)
        first = next(self._blocks, None)
        if first is None:
            raise undecodable("no part of it is whole") if self.is_broken else no_samples()
        self.format = SampleFormat(first.rate, first.samples.shape[1], "float32")
        declared_frames = round((self._part_seconds or 0) * first.rate)
        self.expected_frames = min(
            declared_frames or content.size * _TYPICAL_FRAMES_A_BYTE,
            content.size * _MOST_FRAMES_A_BYTE,
        )
        self._reader = BlockReader(_conformed(first, self._blocks))

    def _all_blocks(self, content: ByteRange, path: str) -> Generator[Block, None, None]:
        with closing(_streams(content, path)) as streams:
            for stream in streams:
                self._part_seconds, held_seconds = stream.declared_seconds, 0.0
                for block in stream.blocks:
                    if len(block.samples):
                        held_seconds += len(block.samples) / block.rate
                        yield block
                claim = stream.claim(held_seconds)
                self.declared_seconds += held_seconds if claim is None else claim
                self.is_broken |= stream.is_broken and (claim is None or not held_seconds)

    def take(self, frames: int) -> Iterator[np.ndarray]:
        return self._reader.take(frames)

    def close(self) -> None:
        self._blocks.close()
