"""Audio that is made as it is read: chunks that arrive, and a recording that is being resampled."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from ascgpu.audio.arrays import Opened, Samples
from ascgpu.audio.blocks import BlockReader
from ascgpu.audio.formats import SampleFormat, Source, to_floats
from ascgpu.core.errors import UserError

_MOST_CHANNELS = 32  # a chunk with more columns has its channels first
_BLOCK_FRAMES = 1 << 16  # resampled at a time, in the cache. It does not change the result


class Flow:
    """Blocks of float32 [frames, channels] that are made as they are needed, of no known length."""

    is_plain, expected_frames = False, 0

    def __init__(self, blocks: Iterator[np.ndarray], rate: int, channels: int) -> None:
        self._reader = BlockReader(blocks)
        self.format = SampleFormat(rate, channels, "float32")

    def skip(self, frames: int) -> int:
        return sum(map(len, self._reader.take(frames)))

    def read_into(self, raw: np.ndarray) -> int:
        samples, filled = raw.view("<f4"), 0
        for block in self._reader.take(len(raw)):
            samples[filled : (filled := filled + len(block))] = block
        return filled

    @staticmethod
    def of_chunks(chunks: Iterable[Any], rate: int, kind: str) -> Flow | None:
        """From arrays or tensors, as a sound card delivers them. None if all are empty."""

        def blocks() -> Iterator[np.ndarray]:
            channels = None
            for chunk in filter(lambda chunk: 0 not in np.shape(chunk), chunks):
                values, shape = Samples.of(chunk, rate, kind).values, np.shape(chunk)
                # A chunk may well have fewer samples than channels.
                is_upright = len(shape) == 2 and shape[1] == (
                    channels or min(shape[1], _MOST_CHANNELS)
                )
                values = values.T if is_upright and values.shape != tuple(shape) else values
                if values.shape[1] != (channels := channels or values.shape[1]):
                    raise UserError(
                        f"After chunks of {channels} channel(s) came one of {[*shape]}."
                    )
                yield values

        first = next(rest := blocks(), None)
        return None if first is None else Flow(chain([first], rest), rate, first.shape[1])


def resampling_steps(source: Source, rate: int) -> list[tuple[float, float]]:
    """From which rate to which. The detour by a lower rate takes the top of the spectrum off."""
    if source.input != "audio" or (rate == source.rate and source.bandwidth == 1):
        return []
    steps = pairwise([rate, source.bandwidth * source.rate, source.rate])
    return [(old, new) for old, new in steps if old != new]


def at_rate_of(
    source: Source, recording: Opened | Flow, block: int = _BLOCK_FRAMES
) -> Opened | Flow:
    """The recording, resampled as it is read, so that windows which overlap share their samples."""
    format, steps = recording.format, resampling_steps(source, recording.format.rate)
    if not steps:
        return recording
    import soxr

    def blocks() -> Iterator[np.ndarray]:
        resamplers = [soxr.ResampleStream(*step, format.channels) for step in steps]
        raw = np.empty((block, format.frame_bytes), np.uint8)
        is_last = False
        while not is_last:
            is_last = (frames := recording.read_into(raw)) < len(raw)
            samples = (
                to_floats(raw[:frames], format) if frames else np.empty((0, format.channels), "f4")
            )
            for resampler in resamplers:
                samples = resampler.resample_chunk(samples, is_last)
            yield samples

    return Flow(blocks(), source.rate, format.channels)
