"""The one path from files to features: read a batch, move its bytes to the device, compute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from ascgpu.audio.batches import Batch, Piece, Reading, Request, batches
from ascgpu.audio.formats import SampleFormat
from ascgpu.audio.source import Source
from ascgpu.core.frames import Frames, upload
from ascgpu.features.base import BandFeature, Input
from ascgpu.features.cache import FeatureCache
from ascgpu.features.extraction import Extracted, analyse, features_of, shortest_clip, summarise
from ascgpu.features.overlap import shifts_of
from ascgpu.runtime import memory
from ascgpu.runtime.devices import CPU

_GPU_BATCH_BYTES = 1 << 25
# How much is summarised at a time: bytes of frames or of cached rows, and clips.
_HELD_BYTES_A_THREAD, _HELD_CLIPS_A_THREAD = 1 << 22, 128
_GPU_THREADS = 16  # a GPU holds as much as this many, and no CPU holds more


@dataclass(frozen=True)
class Computed:
    """A batch of features."""

    pieces: list[Piece]  # in the order of the requests, with failures and remarks among them
    usable: list[Piece]  # those that have a sequence in `inputs`
    inputs: dict[Input, Frames]  # on the device; empty if no piece is usable


def _for_gpu(reading: Reading, device: torch.device) -> Reading:
    """Into pinned memory, which a GPU copies from without the processor, within both budgets."""
    # On the GPU, a batch's samples take several times its bytes.
    batch_bytes = memory.working_bytes(device, parts=32, most=_GPU_BATCH_BYTES)
    # On the host, the buffers count as one of the large arrays. There are at least two.
    buffer_bytes = memory.working_bytes(CPU, parts=2 * memory.LARGE_ARRAYS, most=2 * batch_bytes)
    buffers = max(2, int(memory.limit(CPU) / memory.LARGE_ARRAYS / buffer_bytes))

    def allocate(size: int) -> np.ndarray:
        is_usual = size <= buffer_bytes  # torch would never give back a long clip's pinned buffer
        return torch.empty(size, dtype=torch.uint8, pin_memory=is_usual).numpy()

    return replace(reading, batch_bytes=buffer_bytes // 2, allocate=allocate, most_buffers=buffers)


def _by_format(
    batch: Batch, device: torch.device
) -> Iterator[tuple[SampleFormat, np.ndarray, Frames]]:
    """For each format: the places of its pieces, and their bytes [frames, frame_bytes]."""
    places = defaultdict(list)
    for place, piece in enumerate(batch.pieces):
        if piece.format:
            places[piece.format].append(place)
    raw = torch.from_numpy(batch.raw).to(device)[:, None]  # it waits: the buffer is used again
    for format, members in places.items():
        offsets, lengths = np.array(
            [(batch.pieces[place].offset, batch.pieces[place].frames) for place in members]
        ).T
        if len(places) > 1:  # a copy, which also aligns the samples
            packed = Frames(raw, offsets, lengths * format.frame_bytes).gather()
        else:
            packed = raw
        yield format, np.array(members), Frames.packed(packed.view(-1, format.frame_bytes), lengths)


@dataclass
class _Held:
    """The pieces of some batches, which have been analysed and are not yet summarised."""

    inputs: Sequence[Input]
    pieces: list[Piece] = field(default_factory=list)
    # By the numbers of the inputs that the cache lacks.
    analysed: dict[tuple[int, ...], list[Extracted]] = field(default_factory=dict)
    size: int = 0  # in bytes

    def _lacking(self, places: np.ndarray) -> np.ndarray:
        """[places, inputs] bool"""
        nothing = [None] * len(self.inputs)
        cached = (self.pieces[place].cached or nothing for place in places.tolist())
        lacking = [rows is None for by_input in cached for rows in by_input]
        return np.array(lacking, bool).reshape(len(places), len(self.inputs))

    def add(self, batch: Batch, source: Source, device: torch.device, least: float | None) -> None:
        first = len(self.pieces)
        self.pieces += batch.pieces
        self.size += sum(r.nbytes for piece in batch.pieces for r in piece.cached if r is not None)
        for format, places, clips in _by_format(batch, device):
            missing = tuple(np.flatnonzero(self._lacking(first + places).any(0)).tolist())
            shifts = shifts_of([batch.pieces[place] for place in places], source.rate)
            wanted = [self.inputs[number] for number in missing]
            part = analyse(wanted, clips, first + places, format, source, least, shifts)
            self.analysed.setdefault(missing, []).append(part)
            self.size += sum(frames.values.nbytes for frames in part.inputs.values())

    def finished(self, device: torch.device, cache: FeatureCache | None) -> Computed:
        pieces, inputs = self.pieces, self.inputs
        parts: list[list[tuple[np.ndarray, Frames]]] = [[] for _ in inputs]
        while self.analysed:
            missing, analysed = self.analysed.popitem()
            analysed[:] = [Extracted.joined(analysed)]  # which frees the parts
            done = summarise([inputs[number] for number in missing], analysed[0], device)
            for place, failure in done.failures.items():
                pieces[place].failure = failure
            lacking = self._lacking(done.places)
            is_storable = np.array([not pieces[place].remark for place in done.places], bool)
            for number in missing if len(done.places) else ():
                frames, is_new = done.inputs[inputs[number]], lacking[:, number]
                parts[number].append((done.places[is_new], frames.select(is_new)))
                if cache:
                    keys = [pieces[at].key for at in done.places[is_new & is_storable].tolist()]
                    cache.add(number, keys, frames.select(is_new & is_storable).contiguous())

        usable = np.flatnonzero([bool(p.format or p.cached) and not p.failure for p in pieces])
        is_known = ~self._lacking(usable)
        for number in np.flatnonzero(is_known.any(0)).tolist():
            known = usable[is_known[:, number]]
            rows = [pieces[place].cached[number] for place in known.tolist()]
            frames = Frames.packed(upload(np.concatenate(rows), device), [*map(len, rows)])
            parts[number].append((known, frames))
        for piece in pieces:
            piece.cached = ()  # which lets the packs be unmapped
        merged = dict(zip(inputs, map(Frames.merged, parts), strict=True)) if len(usable) else {}
        return Computed(pieces, [pieces[place] for place in usable], merged)


def stream(
    requests: Sequence[Request],
    inputs: Sequence[Input],
    source: Source,
    device: torch.device,
    cache: FeatureCache | None = None,
    keep_silence: bool = False,
) -> Iterator[Computed]:
    """The inputs of every requested clip, in batches and in order."""
    threads, shortest = torch.get_num_threads(), shortest_clip(inputs)
    reading = Reading(source, shortest, threads=threads, look_up=cache.look_up if cache else None)
    if device.type == "cuda":
        reading = _for_gpu(reading, device)
    elif threads == 1:  # as in each of a survey's workers, whose memory adds up
        reading = replace(reading, batch_bytes=reading.batch_bytes // 2)
    else:  # more threads need larger batches to share
        reading = replace(reading, batch_bytes=reading.batch_bytes * min(4, -(-threads // 4)))
    held, room = _Held(inputs), min(threads, _GPU_THREADS) if device.type == "cpu" else _GPU_THREADS
    if device.type == "cuda":  # less, where the budget has made the batches smaller
        room = room * reading.batch_bytes // _GPU_BATCH_BYTES
    if not all(isinstance(feature, BandFeature) for feature in features_of(inputs)):
        room = 0  # such as a network, which is so slow that holding would only delay the cache
    for batch in batches(requests, reading):
        held.add(batch, source, device, None if keep_silence else shortest)
        if max(held.size / _HELD_BYTES_A_THREAD, len(held.pieces) / _HELD_CLIPS_A_THREAD) >= room:
            yield held.finished(device, cache)
            held = _Held(inputs)
    if held.pieces:
        yield held.finished(device, cache)
