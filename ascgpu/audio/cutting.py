"""The ways to cut a recording into clips. Each reads forward, and trusts no header's length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, count

import numpy as np

from ascgpu.audio.arrays import Opened
from ascgpu.audio.flow import Flow
from ascgpu.core.errors import BadFile

MOST_VALUES = 1 << 29  # in one clip, decoded: 100 minutes of 44.1 kHz stereo
_OVERHANG = 0.1  # seconds by which a label may pass the end: decoders differ in their padding

# space(size, keep) gives `size` bytes to read into, of which the first `keep` are as they were.
Space = Callable[[int, int], np.ndarray]


class Cursor:
    """Reads stretches of a recording that start in order and may overlap, each sample once."""

    def __init__(self, recording: Opened | Flow, space: Space) -> None:
        self.rate, self._format = recording.format.rate, recording.format
        self._recording, self._space = recording, space
        self._position = 0  # in frames
        self._kept = np.empty((0, self._format.frame_bytes), np.uint8)  # ends at the position

    def _room(self, frames: int, keep: int = 0) -> np.ndarray:
        size = self._format.frame_bytes
        return self._space(frames * size, keep * size).reshape(frames, size)

    def _require_few(self, frames: int) -> None:
        if frames * self._format.channels > MOST_VALUES:
            raise BadFile(
                f"is too long for one clip (at least {frames / self.rate / 60:.0f} minutes): "
                "train with data.clip_seconds=30, or predict with --window 30"
            )

    def read(self, first: int, stop: int, next_first: int) -> np.ndarray:
        """uint8 [frames, frame_bytes], cut short at the end. The next read may start earlier."""
        if self._recording.is_plain:
            stop = max(first, min(stop, self._recording.expected_frames))
        self._require_few(stop - first)
        if first > self._position:
            self._position += self._recording.skip(first - self._position)
        known = self._kept[len(self._kept) - max(0, self._position - first) :]
        raw = self._room(max(stop - first, len(known)))
        raw[: len(known)] = known
        fresh = self._recording.read_into(raw[len(known) :])
        self._position += fresh
        self._kept = raw[next_first - first : len(known) + fresh].copy()
        return raw[: min(stop - first, len(known) + fresh)]

    @property
    def seconds_read(self) -> float:
        """The recording's true length, once a read has been cut short."""
        return self._position / self.rate

    def read_all(self) -> np.ndarray:
        frames, filled = self._recording.expected_frames, 0
        if self._recording.is_plain:
            self._require_few(frames)
        else:  # a header may claim anything
            frames = min(frames, 60 * self.rate, MOST_VALUES // self._format.channels)
        while True:
            raw = self._room(frames + 1, filled)
            filled += self._recording.read_into(raw[filled:])
            if filled <= frames:
                return raw[:filled]
            self._require_few(filled)
            frames = min(2 * filled + self.rate, MOST_VALUES // self._format.channels)


@dataclass(frozen=True)
class Stretch:
    raw: np.ndarray  # uint8 [frames, frame_bytes], good until the next stretch is asked for
    start: float = 0.0
    end: float | None = None  # None: this is the whole recording
    number: int = 0  # of an excerpt, its place among those that were asked for
    failure: BadFile | None = None


@dataclass(frozen=True)
class Whole:
    def stretches(self, cursor: Cursor, shortest: float) -> Iterator[Stretch]:
        yield Stretch(cursor.read_all())


@dataclass(frozen=True)
class Every:
    """Clips of `seconds`. A remainder under half of that joins the last one."""

    seconds: float

    def stretches(self, cursor: Cursor, shortest: float) -> Iterator[Stretch]:
        size = max(1.0, self.seconds * cursor.rate)
        for index in count():
            first, stop = round(index * size), round((index + 1) * size)
            ahead = stop + max(1, round(size / 2))
            raw = cursor.read(first, ahead, stop)
            if first + len(raw) < ahead:
                end = (first + len(raw)) / cursor.rate
                yield Stretch(raw, first / cursor.rate, end if index else None)
                return
            yield Stretch(raw[: stop - first], first / cursor.rate, stop / cursor.rate)


@dataclass(frozen=True)
class Windows:
    """The last window stops at the end of the recording."""

    window: float
    hop: float

    def stretches(self, cursor: Cursor, shortest: float) -> Iterator[Stretch]:
        size, reached = max(1, round(self.window * cursor.rate)), 0
        for index in count():
            first, next_first = (round(n * self.hop * cursor.rate) for n in (index, index + 1))
            raw = cursor.read(first, first + size, next_first)
            stop = first + len(raw)
            is_remnant = stop <= reached or len(raw) < max(1, shortest * cursor.rate)
            if index and len(raw) < size and is_remnant:
                return
            reached = stop
            yield Stretch(raw, first / cursor.rate, stop / cursor.rate)


@dataclass(frozen=True)
class Excerpt:
    """In seconds. If the recording ends first, it moves back, but not to before `earliest`."""

    start: float
    end: float
    earliest: float
    needed: float | None  # the time that the recording must reach; None: else it is left out


@dataclass(frozen=True)
class Excerpts:
    """Chosen stretches, in the order of their starts. They may overlap."""

    excerpts: tuple[Excerpt, ...]

    def stretches(self, cursor: Cursor, shortest: float) -> Iterator[Stretch]:
        rate = cursor.rate
        reaches = [round(max(e.earliest, 2 * e.start - e.end) * rate) for e in self.excerpts]
        firsts = [*accumulate(reversed(reaches), min)][::-1]
        for number, (excerpt, first) in enumerate(zip(self.excerpts, firsts, strict=True)):
            size = round((excerpt.end - excerpt.start) * rate)
            stop = round(excerpt.start * rate) + size
            raw = cursor.read(first, stop, min(firsts[number + 1 : number + 2], default=stop))
            if first + len(raw) < stop:
                if excerpt.needed is None:
                    continue
                if excerpt.needed > cursor.seconds_read + _OVERHANG:
                    failure = BadFile(
                        f"lies outside its recording: it ends at {excerpt.needed:g} s, and the "
                        f"audio at {cursor.seconds_read:g} s"
                    )
                    yield Stretch(raw[:0], excerpt.start, excerpt.end, number, failure)
                    continue
            stop = first + len(raw)
            kept = max(0, stop - max(stop - size, reaches[number]))
            raw[:kept] = raw[len(raw) - kept :]  # a stretch starts where its space does
            yield Stretch(raw[:kept], (stop - kept) / rate, stop / rate, number)


Cutting = Whole | Every | Windows | Excerpts
