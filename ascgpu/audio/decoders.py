"""Which library decodes a file, and joining the file's parts into samples of one format.

The rule looks only at the content: soundfile decodes FLAC and Ogg Vorbis, where it is faster, and
PyAV decodes everything else. Each is imported when a file first needs it.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby

import numpy as np

from ascgpu.audio import audiomoth, chunks, ogg, wav
from ascgpu.audio.byte_range import ByteRange
from ascgpu.audio.formats import SampleFormat
from ascgpu.audio.stream import Block, Stream, no_samples
from ascgpu.core.errors import BadFile

_TYPICAL_FRAMES_A_BYTE = 3  # 44.1 kHz at 128 kbit/s
_MOST_FRAMES_A_BYTE = 256  # keeps a damaged header from suggesting a huge buffer


def _decoded(content: ByteRange) -> Iterator[Stream]:
    """One stream, whose decoder stays open until the iterator moves on."""
    magic = content.read_at(0, 4)
    if magic == b"fLaC" or (magic == b"OggS" and ogg.is_vorbis_alone(content)):
        from ascgpu.audio import libsndfile

        open_stream = libsndfile.open_flac if magic == b"fLaC" else libsndfile.open_vorbis
    else:
        from ascgpu.audio import ffmpeg

        open_stream = ffmpeg.open_container
    with open_stream(content) as stream:
        yield stream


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
            for stream in _decoded(content.part(0, header.stop)):
                stream.declared_seconds = header.declared_seconds
                yield stream
        if header.next_file is None:
            return
        content = content.part(header.next_file, content.size)


def _streams(content: ByteRange, path: str) -> Generator[Stream, None, None]:
    """The file's parts in order. Only chained Ogg and joined WAV files have more than one."""
    while tag_size := chunks.id3v2_size(content.read_at(0, 10)):
        content = content.part(min(tag_size, content.size), content.size)
    head = content.read_at(0, 12)
    if wav.is_wav(head):
        yield from _wav_streams(content, path)
    elif head.startswith(b"OggS"):
        for link in ogg.links(content):
            for stream in _decoded(link):
                stream.is_cut = ogg.is_cut(link)
                yield stream
    elif head.startswith(b"\x93NUMPY"):
        raise BadFile(
            "cannot be decoded; "
            "arrays need data.input=logmel or features, and a model trained that way"
        )
    else:
        yield from _decoded(content)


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
        self.declared_seconds = 0.0  # a part that declares nothing counts with what it holds
        self.is_cut = False
        self._blocks = self._all_blocks(content, path)
        first = next(self._blocks, None)
        if first is None:
            raise no_samples()
        self.format = SampleFormat(first.rate, first.samples.shape[1], "float32")
        declared_frames = round(self.declared_seconds * first.rate)
        self.expected_frames = min(
            declared_frames or content.size * _TYPICAL_FRAMES_A_BYTE,
            content.size * _MOST_FRAMES_A_BYTE,
        )
        self._pieces = _conformed(first, self._blocks)
        self._pending = first.samples[:0]

    def _all_blocks(self, content: ByteRange, path: str) -> Generator[Block, None, None]:
        with closing(_streams(content, path)) as streams:
            for stream in streams:
                self.declared_seconds += stream.declared_seconds or 0.0
                self.is_cut |= stream.is_cut
                held_seconds = 0.0
                for block in stream.blocks:
                    if len(block.samples):
                        held_seconds += len(block.samples) / block.rate
                        yield block
                is_unstated = stream.declared_seconds is None
                self.declared_seconds += held_seconds if is_unstated else stream.omitted_seconds

    def take(self, frames: int) -> Iterator[np.ndarray]:
        """The next `frames` frames, or all that are left, as pieces of float32 [n, channels]."""
        while frames > 0:
            if not len(self._pending):
                if (piece := next(self._pieces, None)) is None:
                    return
                self._pending = piece
            piece, self._pending = self._pending[:frames], self._pending[frames:]
            frames -= len(piece)
            yield piece

    def close(self) -> None:
        self._blocks.close()
