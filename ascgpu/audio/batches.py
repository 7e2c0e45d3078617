"""Threads that read clips into reusable buffers, a batch ahead of the work on them.

A file is read once. A clip's key is made from the very bytes that are then decoded, so a file that
changes during a run cannot put one sound's features under another's key.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import numpy as np
import xxhash

from ascgpu.audio.arrays import Opened, Origin, Samples, open_origin
from ascgpu.audio.cutting import Cursor, Cutting, Stretch, Whole, Windows
from ascgpu.audio.flow import at_rate_of, resampling_steps
from ascgpu.audio.formats import SampleFormat, to_floats
from ascgpu.audio.source import SHORTEST, Source
from ascgpu.core.errors import BadFile

_MOST_READERS = 12
_COMPRESSION = 8  # a guess at how much a file that is no WAV grows when it is decoded


@dataclass(frozen=True)
class Request:
    origin: Origin
    cutting: Cutting = Whole()  # noqa: RUF009 (it is frozen)
    skip: tuple[tuple[float, float], ...] = ()  # spans to leave out, in seconds


@dataclass(slots=True)
class Piece:
    """One clip of a request, or what went wrong with it."""

    request: int
    start: float = 0.0
    end: float | None = None  # None: the whole recording
    number: int = 0  # of an excerpt, its place among those of the request
    failure: BadFile | None = None
    remark: str | None = None  # how the file's header disagrees with its audio
    key: bytes = b""  # only where there is a cache to ask
    cached: Sequence[Any] = ()  # what the cache has for each input, or None
    format: SampleFormat | None = None  # of its bytes in the batch; None if it has none there
    offset: int = 0
    frames: int = 0


@dataclass(frozen=True)
class Batch:
    pieces: list[Piece]
    raw: np.ndarray  # uint8 [bytes], good until the next batch is asked for


@dataclass(frozen=True)
class Reading:
    """How a call of `batches` reads."""

    source: Source
    shortest: float = SHORTEST  # seconds
    batch_bytes: int = 24 << 20
    threads: int = 1
    allocate: Callable[[int], np.ndarray] = lambda size: np.empty(size, np.uint8)
    most_buffers: int | None = None  # where they are costly, as pinned memory is
    look_up: Callable[[bytes], Sequence[Any]] | None = None  # the cache, by a piece's key


@dataclass
class _Slot:
    """A buffer, and the pieces that lie in it."""

    reading: Reading
    buffer: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    pieces: list[Piece] = field(default_factory=list)
    used: int = 0
    load: int = 0  # about the bytes that working on the pieces takes

    def space(self, size: int, keep: int) -> np.ndarray:
        if self.used + size > len(self.buffer):
            larger = self.reading.allocate(max(2 * self.reading.batch_bytes, self.used + size))
            larger[: self.used + keep] = self.buffer[: self.used + keep]
            self.buffer = larger
        return self.buffer[self.used : self.used + size]

    def empty(self) -> None:
        self.pieces, self.used, self.load = [], 0, 0
        if len(self.buffer) > 8 * self.reading.batch_bytes:  # one long clip's
            self.buffer = np.empty(0, np.uint8)


class _Stopped(Exception):
    """Nobody waits for further batches."""


def _without_spans(raw: np.ndarray, stretch: Stretch, request: Request, rate: int) -> np.ndarray:
    kept, first = np.ones(len(raw), bool), round(stretch.start * rate)
    for span in request.skip:
        kept[slice(*(max(0, round(time * rate) - first) for time in span))] = False
    raw[: kept.sum()] = raw[kept]
    return raw[: kept.sum()]


class _Reader(threading.Thread):
    """Works through its share of the jobs. It fills a spare slot while another is in use."""

    def __init__(
        self, requests: Sequence[Request], jobs: Sequence[range], reading: Reading, has_spare: bool
    ):
        super().__init__(daemon=True)
        self._requests, self._jobs, self._reading = requests, jobs, reading
        self.filled: SimpleQueue[tuple[_Slot, bool] | BaseException] = SimpleQueue()
        self.free: SimpleQueue[_Slot | None] = SimpleQueue()
        if has_spare:
            self.free.put(_Slot(reading))
        self._slot, self.stopped = _Slot(reading), False

    def run(self) -> None:
        try:
            for job in self._jobs:
                for index in job:
                    self._read(index)
                self._hand_over(ends_job=True)
        except _Stopped:
            pass
        except BaseException as error:
            self.filled.put(error)

    def _hand_over(self, ends_job: bool) -> None:
        self.filled.put((self._slot, ends_job))
        if (slot := self.free.get()) is None:
            raise _Stopped
        slot.empty()
        self._slot = slot

    def _add(self, piece: Piece) -> None:
        if self.stopped:
            raise _Stopped
        self._slot.pieces.append(piece)
        self._slot.load += 4096 + sum(rows.nbytes for rows in piece.cached if rows is not None)

    def _is_cached(self, piece: Piece, digest: bytes, *facts: object) -> bool:
        assert self._reading.look_up
        piece.key = xxhash.xxh3_128_digest(digest + repr(facts).encode())
        if not piece.remark:  # which only decoding reveals, so such a file is never cached
            piece.cached = self._reading.look_up(piece.key)
        return bool(piece.cached) and all(rows is not None for rows in piece.cached)

    def _read(self, index: int) -> None:
        request, reading = self._requests[index], self._reading
        try:
            with open_origin(request.origin, reading.source) as recording:
                whole = None
                # A compressed file is known by its bytes, so a cached one need not be decoded.
                is_uncut = reading.look_up and isinstance(request.cutting, Whole)
                if is_uncut and (digest := recording.content_digest()):
                    whole = Piece(index)
                    if self._is_cached(whole, digest, request.skip):
                        return self._add(whole)
                self._cut(index, recording, whole)
        except BadFile as error:
            self._add(Piece(index, failure=error))

    def _cut(self, index: int, recording: Opened, whole: Piece | None) -> None:
        request, reading = self._requests[index], self._reading
        reading.source.require_suitable(recording.format)
        is_timeline = isinstance(request.cutting, Windows)
        audio = at_rate_of(reading.source, recording) if is_timeline else recording
        steps = [] if is_timeline else resampling_steps(reading.source, audio.format.rate)
        cursor = Cursor(audio, lambda size, keep: self._slot.space(size, keep))
        piece = Piece(index)
        for stretch in request.cutting.stretches(cursor, reading.shortest):
            piece = whole or Piece(index, stretch.start, stretch.end, stretch.number)
            if stretch.end is None:
                piece.remark = recording.disagreement()
            try:
                self._stage(piece, stretch, audio.format, steps)
            except BadFile as error:
                piece.failure = error
            self._add(piece)
            if self._slot.load > 1.5 * reading.batch_bytes:
                self._hand_over(ends_job=False)
        if piece.end is not None and (remark := recording.disagreement()):
            self._add(Piece(index, remark=remark))

    def _stage(
        self, piece: Piece, stretch: Stretch, format: SampleFormat, steps: list[tuple[float, float]]
    ) -> None:
        """Leave the stretch in the slot, at the source's rate, unless the cache has all of it."""
        request, reading, slot = self._requests[piece.request], self._reading, self._slot
        raw, source = stretch.raw, reading.source
        if stretch.failure:
            raise stretch.failure
        if request.skip:
            raw = _without_spans(raw, stretch, request, format.rate)
        least = reading.shortest if source.input == "audio" else 0
        if not len(raw) or len(raw) < least * format.rate - 0.5:
            raise BadFile(
                f"is too short: {len(raw) / format.rate:.3f} s, and {reading.shortest:g} s is the "
                "least"
            )
        if reading.look_up and not piece.key:
            facts = format.rate, format.channels, format.encoding
            if self._is_cached(piece, xxhash.xxh3_128_digest(raw.data), *facts):
                return
        if steps:
            samples = _resampled(to_floats(raw, format), steps)
            format = SampleFormat(source.rate, format.channels, "float32")
            raw = slot.space(samples.nbytes, 0).reshape(len(samples), -1)
            raw.view("<f4")[:] = samples
        piece.format, piece.offset, piece.frames = format, slot.used, len(raw)
        slot.used += raw.size
        slot.load += max(raw.size, 6 * len(raw)) if source.input == "audio" else 2 * raw.size


def _resampled(samples: np.ndarray, steps: list[tuple[float, float]]) -> np.ndarray:
    import soxr

    for step in steps:
        samples = soxr.resample(samples, *step)
    return samples


def decoded_size(origin: Origin) -> int:
    """A guess in bytes, for planning."""
    if isinstance(origin, Samples):
        return origin.values.nbytes
    try:
        size = os.stat(origin).st_size  # noqa: PTH116 (quicker, for thousands of files)
    except (OSError, ValueError):
        return 0
    return size if str(origin)[-4:].lower() in (".wav", ".npy") else size * _COMPRESSION


def jobs(origins: Sequence[Origin], size: int) -> list[range]:
    """Runs of recordings that decode to about `size` bytes each."""
    sizes = np.array([decoded_size(origin) + 4096 for origin in origins])
    edges = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // size)) + 1
    return list(map(range, [0, *edges.tolist()], [*edges.tolist(), len(origins)]))


def batches(requests: Sequence[Request], reading: Reading) -> Iterator[Batch]:
    """The pieces of all requests, in order."""
    if not requests:
        return
    runs = jobs([request.origin for request in requests], reading.batch_bytes)
    count = min(len(runs), reading.threads, _MOST_READERS)
    has_spare = reading.threads > 1  # on one core, taking turns is quicker and takes less memory
    if reading.most_buffers:
        # A buffer has room for two runs, so half as many buffers as runs hold the whole input.
        buffers = min(reading.most_buffers, max(2, len(runs) // 2))
        count = min(count, buffers)
        has_spare = has_spare and buffers >= 2 * count
    readers = [_Reader(requests, runs[turn::count], reading, has_spare) for turn in range(count)]
    try:
        for reader in readers:
            reader.start()
        for number in range(len(runs)):
            reader, ends_job = readers[number % count], False
            while not ends_job:
                if isinstance(delivery := reader.filled.get(), BaseException):
                    raise delivery
                slot, ends_job = delivery
                if slot.pieces:
                    yield Batch(slot.pieces, slot.buffer[: slot.used])
                reader.free.put(slot)
    finally:
        for reader in readers:
            reader.stopped = True
            reader.free.put(None)
