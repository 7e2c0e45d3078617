"""Threads that read clips into reusable buffers, a batch ahead of the work on them.

A file is read once. A clip's key is made from the very bytes that are then decoded, so a file that
changes during a run cannot put one sound's features under another's key.
"""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import soxr
import xxhash

from ascgpu.audio.arrays import Opened, Origin, Samples, open_origin
from ascgpu.audio.cursor import Cursor, Windows
from ascgpu.audio.flow import at_rate_of, resampling_steps
from ascgpu.audio.formats import SHORTEST, SampleFormat, Source, to_floats
from ascgpu.core.errors import BadFile
from ascgpu.data.corpus import Clip

_MOST_READERS = 12
_COMPRESSION = 8  # a guess at how much a file that is no WAV grows when it is decoded

Cached = Sequence[np.ndarray | None]  # a clip's rows for each input, as far as the cache has them


@dataclass(frozen=True)
class Reading:
    """How a call of `buffers` reads."""

    source: Source
    shortest: float = SHORTEST  # seconds
    windows: Windows | None = None  # into which each recording is cut as it is read
    batch_bytes: int = 24 << 20
    threads: int = 1
    allocate: Callable[[int], np.ndarray] = lambda size: np.empty(size, np.uint8)
    most_buffers: int | None = None  # where they are costly, as pinned memory is
    look_up: Callable[[bytes], Cached] | None = None  # the cache, by a clip's key


class Buffer:
    """Some clips in order, with the bytes of those that the cache lacks."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._memory = reading, np.empty(0, np.uint8)
        self.empty()

    def empty(self) -> None:
        self.clips: list[Clip] = []
        self.keys: list[bytes] = []
        self.cached: list[Cached] = []
        # By format: a clip's index, the offset of its bytes, and its frames.
        self.stored: dict[SampleFormat, list[tuple[int, int, int]]] = defaultdict(list)
        self.failures: dict[int, BadFile] = {}  # by index
        self.remarks: dict[Path, str] = {}
        self._used = 0
        self.load = 0  # about the bytes that working on the clips takes
        if len(self._memory) > 8 * self._reading.batch_bytes:  # one long clip's
            self._memory = np.empty(0, np.uint8)

    @property
    def raw(self) -> np.ndarray:
        return self._memory[: self._used]

    def space(self, size: int, keep: int) -> np.ndarray:
        """The next `size` bytes, of which the first `keep` are as they were."""
        if self._used + size > len(self._memory):
            larger = self._reading.allocate(max(2 * self._reading.batch_bytes, self._used + size))
            larger[: self._used + keep] = self._memory[: self._used + keep]
            self._memory = larger
        return self._memory[self._used : self._used + size]

    def add(self, clip: Clip, key: bytes = b"", cached: Cached = ()) -> None:
        self.clips.append(clip)
        self.keys.append(key)
        self.cached.append(cached)
        self.load += 4096 + sum(rows.nbytes for rows in cached if rows is not None)

    def add_failure(self, clip: Clip, cause: BadFile) -> None:
        self.failures[len(self.clips)] = cause
        self.add(clip)

    def store(self, raw: np.ndarray, format: SampleFormat) -> None:
        """Keep [frames, frame_bytes], which lie at the start of `space`, for the last clip."""
        self.stored[format].append((len(self.clips) - 1, self._used, len(raw)))
        self._used += raw.size
        is_audio = self._reading.source.input == "audio"
        self.load += max(raw.size, 6 * len(raw)) if is_audio else 2 * raw.size


class _Stopped(Exception):
    """Nobody waits for further buffers."""


def _without_skipped(raw: np.ndarray, clip: Clip, rate: int) -> np.ndarray:
    kept, first = np.ones(len(raw), bool), round(clip.start * rate)
    for span in clip.skip:
        kept[slice(*(max(0, round(time * rate) - first) for time in span))] = False
    raw[: kept.sum()] = raw[kept]
    return raw[: kept.sum()]


def _is_complete(cached: Cached) -> bool:
    return bool(cached) and all(rows is not None for rows in cached)


class _Reader(threading.Thread):
    """Works through its share of the jobs. It fills a spare buffer while another is in use."""

    def __init__(self, jobs: list[list[list[Clip]]], reading: Reading, has_spare: bool) -> None:
        super().__init__(daemon=True)
        self._jobs, self._reading = jobs, reading
        self.filled: SimpleQueue[tuple[Buffer, bool] | BaseException] = SimpleQueue()
        self.free: SimpleQueue[Buffer | None] = SimpleQueue()
        if has_spare:
            self.free.put(Buffer(reading))
        self._buffer, self.stopped = Buffer(reading), False

    def run(self) -> None:
        try:
            for job in self._jobs:
                for clips in job:
                    self._read(clips)
                self._hand_over(ends_job=True)
        except _Stopped:
            pass
        except BaseException as error:
            self.filled.put(error)

    def _hand_over(self, ends_job: bool) -> None:
        self.filled.put((self._buffer, ends_job))
        if (buffer := self.free.get()) is None:
            raise _Stopped
        buffer.empty()
        self._buffer = buffer

    def _make_room(self) -> None:
        if self.stopped:
            raise _Stopped
        if self._buffer.load > 1.5 * self._reading.batch_bytes:
            self._hand_over(ends_job=False)

    def _cursor(self, recording: Opened) -> Cursor:
        reading = self._reading
        reading.source.require_suitable(recording.format.rate, recording.format.channels)
        # Windows may overlap, and share their samples if the whole recording is resampled.
        audio = at_rate_of(reading.source, recording) if reading.windows else recording
        return Cursor(audio, lambda size, keep: self._buffer.space(size, keep))

    def _look_up(self, digest: bytes, *facts: object) -> tuple[bytes, Cached]:
        assert self._reading.look_up
        key = xxhash.xxh3_128_digest(digest + repr(facts).encode())
        return key, self._reading.look_up(key)

    def _read(self, clips: list[Clip]) -> None:
        """The clips of one recording."""
        reading, done, cursor = self._reading, 0, None
        try:
            with open_origin(clips[0].origin, reading.source) as recording:
                # A compressed file is known by its bytes, so a cached one need not be decoded.
                digest = recording.content_digest() if reading.look_up else None
                next_starts = [*(clip.start for clip in clips[1:]), math.inf]
                for clip, next_start in zip(clips, next_starts, strict=True):
                    self._make_room()
                    found = digest and self._look_up(digest, clip.start, clip.end, clip.skip)
                    if found and _is_complete(found[1]):
                        self._buffer.add(clip, *found)
                    else:
                        cursor = cursor or self._cursor(recording)
                        self._read_clip(clip, cursor, next_start, found or None)
                    done += 1
                if cursor and (remark := recording.disagreement()):
                    self._buffer.remarks[clips[0].path] = remark
        except BadFile as error:
            for clip in clips[done:]:
                self._buffer.add_failure(clip, error)

    def _read_clip(
        self, clip: Clip, cursor: Cursor, next_start: float, found: tuple[bytes, Cached] | None
    ) -> None:
        if windows := self._reading.windows:
            for start, end, raw in cursor.windows(windows, self._reading.shortest):
                self._stage(replace(clip, start=start, end=end), raw, cursor.format, None)
                self._make_room()
        elif clip.end is None:
            self._stage(clip, cursor.read_all(), cursor.format, found)
        else:
            self._stage(clip, cursor.read(clip.start, clip.end, next_start), cursor.format, found)

    def _stage(
        self, clip: Clip, raw: np.ndarray, format: SampleFormat, found: tuple[bytes, Cached] | None
    ) -> None:
        """Leave the bytes in the buffer, at the source's rate, unless the cache has all inputs."""
        reading, buffer, source = self._reading, self._buffer, self._reading.source
        if clip.skip:
            raw = _without_skipped(raw, clip, format.rate)
        least = reading.shortest if source.input == "audio" else 0
        if not len(raw) or len(raw) < least * format.rate - 0.5:
            seconds = len(raw) / format.rate
            cause = f"is too short: {seconds:.3f} s, and {reading.shortest:g} s is the least"
            return buffer.add_failure(clip, BadFile(cause))
        if reading.look_up and not found:
            facts = format.rate, format.channels, format.encoding
            found = self._look_up(xxhash.xxh3_128_digest(raw.data), *facts)
        buffer.add(clip, *found or ())
        if found and _is_complete(found[1]):
            return
        if not reading.windows and (steps := resampling_steps(source, format.rate)):
            samples = to_floats(raw, format)
            for step in steps:
                samples = soxr.resample(samples, *step)
            format = SampleFormat(source.rate, format.channels, "float32")
            raw = buffer.space(samples.nbytes, 0).reshape(len(samples), -1)
            raw.view("<f4")[:] = samples
        buffer.store(raw, format)


def decoded_size(origin: Origin) -> int:
    """A guess in bytes, for planning."""
    if isinstance(origin, Samples):
        return origin.values.nbytes
    try:
        size = os.stat(origin).st_size  # noqa: PTH116 (quicker, for thousands of files)
    except OSError, ValueError:
        return 0
    return size if str(origin)[-4:].lower() in (".wav", ".npy") else size * _COMPRESSION


def portions(sizes: Sequence[int], size: int) -> list[slice]:
    """Of recordings with these decoded sizes: portions of about `size` bytes each."""
    padded = np.array(sizes) + 4096
    edges = (np.flatnonzero(np.diff((padded.cumsum() - padded) // size)) + 1).tolist()
    return list(map(slice, [0, *edges], [*edges, len(sizes)], strict=True))


def _by_recording(clips: Sequence[Clip]) -> list[list[Clip]]:
    """Stretches of one recording that follow each other are read in one pass."""
    passes: list[list[Clip]] = []
    for clip in clips:
        before = passes[-1][-1] if passes and clip.end is not None else None
        follows = before and before.end is not None and before.start <= clip.start
        if before and follows and before.origin == clip.origin:
            passes[-1].append(clip)
        else:
            passes.append([clip])
    return passes


def buffers(clips: Sequence[Clip], reading: Reading) -> Iterator[Buffer]:
    """All clips, in order. A buffer is good until the next is asked for."""
    if not (passes := _by_recording(clips)):
        return
    sizes = [decoded_size(of_recording[0].origin) for of_recording in passes]
    jobs = [passes[portion] for portion in portions(sizes, reading.batch_bytes)]
    count = min(len(jobs), reading.threads, _MOST_READERS)
    has_spare = reading.threads > 1  # on one core, taking turns is quicker and takes less memory
    if reading.most_buffers:
        # A buffer has room for two jobs, so half as many buffers as jobs hold the whole input.
        most = min(reading.most_buffers, max(2, len(jobs) // 2))
        count = min(count, most)
        has_spare = has_spare and most >= 2 * count
    readers = [_Reader(jobs[turn::count], reading, has_spare) for turn in range(count)]
    try:
        for reader in readers:
            reader.start()
        for number in range(len(jobs)):
            reader, ends_job = readers[number % count], False
            while not ends_job:
                if isinstance(delivery := reader.filled.get(), BaseException):
                    raise delivery
                buffer, ends_job = delivery
                yield buffer
                reader.free.put(buffer)
    finally:
        for reader in readers:
            reader.stopped = True
            reader.free.put(None)
