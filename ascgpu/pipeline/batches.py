"""The one path from clips to features: read a batch, move its bytes to the device, compute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ascgpu.audio.cursor import Windows
from ascgpu.audio.formats import SampleFormat, Source
from ascgpu.core.frames import Frames, upload
from ascgpu.data.corpus import Clip
from ascgpu.features.base import BandFeature, Input
from ascgpu.features.tiles import Duration
from ascgpu.pipeline.cache import FeatureCache
from ascgpu.pipeline.clips import Clips, object_array
from ascgpu.pipeline.extraction import analyse, features_of, shortest_clip, summarise
from ascgpu.pipeline.reading import Buffer, Cached, Reading, buffers
from ascgpu.runtime import memory
from ascgpu.runtime.devices import CPU

_GPU_BATCH_BYTES = 1 << 25
# How much is summarised at a time: bytes of frames or of cached rows, and clips.
_HELD_BYTES_A_THREAD, _HELD_CLIPS_A_THREAD = 1 << 22, 128
_GPU_THREADS = 16  # a GPU holds as much as this many, and no CPU holds more


def _sized_for(device: torch.device, reading: Reading) -> Reading:
    if device.type == "cpu":
        # More threads need larger batches to share. A survey's workers have one each, and add up.
        halves = 1 if reading.threads == 1 else 2 * min(4, -(-reading.threads // 4))
        return replace(reading, batch_bytes=reading.batch_bytes // 2 * halves)
    # On the GPU, a batch's samples take several times its bytes.
    batch_bytes = memory.working_bytes(device, parts=32, most=_GPU_BATCH_BYTES)
    # On the host, the buffers count as one of the large arrays. There are at least two.
    buffer_bytes = memory.working_bytes(CPU, parts=2 * memory.LARGE_ARRAYS, most=2 * batch_bytes)
    count = max(2, int(memory.limit(CPU) / memory.LARGE_ARRAYS / buffer_bytes))

    def pinned(size: int) -> np.ndarray:
        is_usual = size <= buffer_bytes  # torch would never give back a long clip's pinned buffer
        return torch.empty(size, dtype=torch.uint8, pin_memory=is_usual).numpy()

    return replace(reading, batch_bytes=buffer_bytes // 2, allocate=pinned, most_buffers=count)


def _by_format(
    buffer: Buffer, device: torch.device
) -> Iterator[tuple[SampleFormat, np.ndarray, Frames]]:
    """For each format: the indices of its clips, and their bytes [frames, frame_bytes]."""
    if not buffer.stored:
        return
    raw = torch.from_numpy(buffer.raw).to(device)[:, None]  # it waits: the buffer is used again
    for format, stored in buffer.stored.items():
        indices, offsets, lengths = np.array(stored).T
        if len(buffer.stored) > 1:  # a copy, which also aligns the samples
            packed = Frames(raw, offsets, lengths * format.frame_bytes).gather()
        else:
            packed = raw
        yield format, indices, Frames.packed(packed.view(-1, format.frame_bytes), lengths)


def _listed(buffer: Buffer, first_place: int) -> Clips:
    """Its clips, as yet without features."""
    places = first_place + np.arange(len(buffer.clips))
    return Clips(object_array(buffer.clips), places, object_array(buffer.keys), {})


def _missing(inputs: Sequence[Input], cached: list[Cached]) -> tuple[Input, ...]:
    """The inputs that the cache lacks for any of these clips."""
    if not all(cached):
        return tuple(inputs)
    return tuple(w for n, w in enumerate(inputs) if any(rows[n] is None for rows in cached))


def _finished(
    held: dict[tuple[Input, ...], list[Clips]],
    cached: dict[int, Cached],
    inputs: Sequence[Input],
    device: torch.device,
    cache: FeatureCache | None,
) -> Clips:
    """From analysed clips, by the inputs that they miss, and the cache's rows by place."""
    remarks = {path: remark for part in held[()] for path, remark in part.remarks.items()}
    parts = []
    while held:
        missing, analysed = held.popitem()
        analysed[:] = [Clips.joined(analysed)]  # which frees the parts
        if len(clips := summarise(missing, analysed[0])) and missing and cache:
            # Only decoding shows what is wrong with a compressed file, which must be named again.
            is_sound = [clip.end is not None or clip.path not in remarks for clip in clips.items]
            cache.add(clips.select(np.flatnonzero(is_sound)))
        for number, wanted in enumerate(inputs if len(clips) else ()):
            if wanted not in missing:
                rows = [cached[place][number] for place in clips.places.tolist()]
                values = upload(np.concatenate(rows), CPU if wanted == Duration() else device)
                clips.inputs[wanted] = Frames.packed(values, [*map(len, rows)])  # type: ignore[arg-type]
        parts.append(clips)
    clips = Clips.joined(parts)
    return clips.select(clips.places.argsort())


def batches(
    clips: Sequence[Clip],
    inputs: Sequence[Input],
    source: Source,
    device: torch.device,
    *,
    windows: Windows | None = None,
    cache: FeatureCache | None = None,
    keep_silence: bool = False,
) -> Iterator[Clips]:
    """The inputs of every clip, or of each of its `windows`, in batches and in order."""
    threads, shortest = torch.get_num_threads(), shortest_clip(inputs)
    look_up = cache.look_up if cache else None
    reading = _sized_for(
        device, Reading(source, shortest, windows, threads=threads, look_up=look_up)
    )
    room = min(threads, _GPU_THREADS)
    if device.type == "cuda":  # less, where the budget has made the batches smaller
        room = _GPU_THREADS * reading.batch_bytes // _GPU_BATCH_BYTES
    if not all(isinstance(feature, BandFeature) for feature in features_of(inputs)):
        room = 0  # such as a network, which is so slow that holding would only delay the cache

    # Frames are far smaller than audio, so those of several buffers are summarised together.
    held: dict[tuple[Input, ...], list[Clips]] = defaultdict(list)
    cached: dict[int, Cached] = {}
    count = size = 0
    for buffer in buffers(clips, reading):
        listed, is_stored = _listed(buffer, count), np.zeros(len(buffer.clips), bool)
        for format, indices, raw in _by_format(buffer, device):
            missing = _missing(inputs, [buffer.cached[index] for index in indices.tolist()])
            least = None if keep_silence else shortest
            part = analyse(missing, listed.select(indices), raw, format, source, least)
            held[missing].append(part)
            is_stored[indices] = True
            size += sum(frames.values.nbytes for frames in part.inputs.values())
        others = listed.failing(buffer.failures)
        held[()].append(
            replace(others.select(~is_stored[others.places - count]), remarks=buffer.remarks)
        )
        cached.update(enumerate(buffer.cached, count))
        count += len(buffer.clips)
        size += sum(r.nbytes for rows in buffer.cached for r in rows if r is not None)
        if max(size / _HELD_BYTES_A_THREAD, len(cached) / _HELD_CLIPS_A_THREAD) >= room:
            yield _finished(held, cached, inputs, device, cache)
            cached, size = {}, 0
    if held:
        yield _finished(held, cached, inputs, device, cache)
