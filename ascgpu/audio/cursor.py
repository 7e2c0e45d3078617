"""Reading stretches of an open recording. It reads forward, and trusts no header's length."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from ascgpu.audio.arrays import Opened
from ascgpu.audio.flow import Flow
from ascgpu.core.errors import BadFile

MOST_VALUES = 1 << 29  # in one clip, decoded: 100 minutes of 44.1 kHz stereo

# space(size, keep) gives `size` bytes to read into, of which the first `keep` are as they were.
Space = Callable[[int, int], np.ndarray]


@dataclass(frozen=True)
class Windows:
    """In seconds. The last window stops at the end of the recording."""

    window: float
    hop: float


def _fresh_space(size: int, keep: int) -> np.ndarray:
    return np.empty(size, np.uint8)


class Cursor:
    """Stretches start in order and may overlap. Each is uint8 [frames, frame_bytes]."""

    def __init__(self, recording: Opened | Flow, space: Space = _fresh_space) -> None:
        self.format, self.rate = recording.format, recording.format.rate
        self._recording, self._space = recording, space
        self._position = 0  # in frames
        self._kept = np.empty((0, self.format.frame_bytes), np.uint8)  # ends at the position

    def _room(self, frames: int, keep: int = 0) -> np.ndarray:
        size = self.format.frame_bytes
        return self._space(frames * size, keep * size).reshape(frames, size)

    def _require_few(self, frames: int) -> None:
        if frames * self.format.channels > MOST_VALUES:
            raise BadFile(
                f"is too long for one clip (at least {frames / self.rate / 60:.0f} minutes): "
                "train with data.clip_seconds=30, or predict with --window 30"
            )

    def read(self, start: float, end: float, next_start: float = math.inf) -> np.ndarray:
        """From `start` to `end` in seconds, or to the recording's end if that comes first."""
        first = round(start * self.rate)
        stop = first + round((end - start) * self.rate)
        if self._recording.is_plain:
            stop = max(first, min(stop, self._recording.expected_frames))
        self._require_few(stop - first)
        if first > self._position:
            self._position += self._recording.skip(first - self._position)
        known = self._kept[len(self._kept) - max(0, self._position - first) :]
        raw = self._room(max(stop - first, len(known)))
        raw[: len(known)] = known
        filled = len(known) + self._recording.read_into(raw[len(known) :])
        self._position += filled - len(known)
        self._kept = raw[round(min(next_start * self.rate, first + filled)) - first : filled].copy()
        return raw[: min(stop - first, filled)]

    def read_all(self) -> np.ndarray:
        frames, filled = self._recording.expected_frames, 0
        if self._recording.is_plain:
            self._require_few(frames)
        else:  # a header may claim anything
            frames = min(frames, 60 * self.rate, MOST_VALUES // self.format.channels)
        while True:
            raw = self._room(frames + 1, filled)
            filled += self._recording.read_into(raw[filled:])
            if filled <= frames:
                return raw[:filled]
            self._require_few(filled)
            frames = min(2 * filled + self.rate, MOST_VALUES // self.format.channels)

    def windows(
        self, windows: Windows, shortest: float
    ) -> Iterator[tuple[float, float, np.ndarray]]:
        """Each one's start, end and bytes. A last one needs something new, and `shortest` s."""
        size, reached = max(1, round(windows.window * self.rate)), 0
        for index in count():
            first, following = (round(n * windows.hop * self.rate) for n in (index, index + 1))
            raw = self.read(first / self.rate, (first + size) / self.rate, following / self.rate)
            stop = first + len(raw)
            is_remnant = stop <= reached or len(raw) < max(1, shortest * self.rate)
            if index and len(raw) < size and is_remnant:
                return
            reached = stop
            yield first / self.rate, stop / self.rate, raw
