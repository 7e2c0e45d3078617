"""The one path from files to features: read a batch, move its bytes to the device, compute."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ascgpu.audio.batches import Batch, Piece, Reading, Request, batches
from ascgpu.audio.formats import SampleFormat
from ascgpu.audio.source import Source
from ascgpu.core.frames import Frames, upload
from ascgpu.features.base import Input
from ascgpu.features.cache import FeatureCache
from ascgpu.features.extraction import extract, shortest_clip
from ascgpu.features.overlap import shifts_of

_GPU_BATCH_BYTES = 1 << 25


@dataclass(frozen=True)
class Computed:
    """A batch of features."""

    pieces: list[Piece]  # in the order of the requests, with failures and remarks among them
    usable: list[Piece]  # those that have a sequence in `inputs`
    inputs: dict[Input, Frames]  # on the device; empty if no piece is usable


def _pinned(size: int) -> np.ndarray:
    """Host memory that a GPU copies from without the processor."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def _by_format(
    batch: Batch, device: torch.device
) -> Iterator[tuple[SampleFormat, np.ndarray, Frames]]:
    """For each format: the places of its pieces, and their bytes [frames, frame_bytes]."""
    places = defaultdict(list)
    for place, piece in enumerate(batch.pieces):
        if piece.format:
            places[piece.format].append(place)
    raw = upload(batch.raw, device)[:, None]
    for format, members in places.items():
        offsets, lengths = np.array(
            [(batch.pieces[place].offset, batch.pieces[place].frames) for place in members]
        ).T
        if len(places) > 1:  # a copy, which also aligns the samples
            packed = Frames(raw, offsets, lengths * format.frame_bytes).gather()
        else:
            packed = raw
        yield format, np.array(members), Frames.packed(packed.view(-1, format.frame_bytes), lengths)


def _compute(
    batch: Batch,
    inputs: Sequence[Input],
    source: Source,
    device: torch.device,
    least: float | None,
    cache: FeatureCache | None,
) -> Computed:
    pieces = batch.pieces

    def lacks(place: int, number: int) -> bool:
        return not pieces[place].cached or pieces[place].cached[number] is None

    parts: list[list[tuple[np.ndarray, Frames]]] = [[] for _ in inputs]
    for format, places, clips in _by_format(batch, device):
        missing = [n for n in range(len(inputs)) if any(lacks(place, n) for place in places)]
        shifts = shifts_of([pieces[place] for place in places], source.rate)
        extracted = extract([inputs[n] for n in missing], clips, format, source, least, shifts)
        for clip, failure in extracted.failures.items():
            pieces[places[clip]].failure = failure
        places = places[extracted.usable]
        for number in missing if len(places) else ():
            new = np.flatnonzero([lacks(place, number) for place in places])
            frames = extracted.inputs[inputs[number]].select(new).contiguous()
            parts[number].append((places[new], frames))
            if cache:
                storable = np.flatnonzero([not pieces[place].remark for place in places[new]])
                keys = [pieces[place].key for place in places[new][storable]]
                cache.add(number, keys, frames.select(storable).contiguous())

    usable = [n for n, p in enumerate(pieces) if (p.format or p.cached) and not p.failure]
    for number in range(len(inputs)) if cache else ():
        if known := [place for place in usable if not lacks(place, number)]:
            rows = [pieces[place].cached[number] for place in known]
            frames = Frames.packed(upload(np.concatenate(rows), device), [*map(len, rows)])
            parts[number].append((np.array(known), frames))
    for piece in pieces:
        piece.cached = ()  # which lets the packs be unmapped
    merged = dict(zip(inputs, map(Frames.merged, parts), strict=True)) if usable else {}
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
        reading = replace(reading, batch_bytes=_GPU_BATCH_BYTES, allocate=_pinned)
    elif threads == 1:  # as in each of a survey's workers, whose memory adds up
        reading = replace(reading, batch_bytes=reading.batch_bytes // 2)
    else:  # more threads need larger batches to share
        reading = replace(reading, batch_bytes=reading.batch_bytes * min(4, -(-threads // 4)))
    for batch in batches(requests, reading):
        # `extract` waits for the device, so the batch's buffer is free again when it returns.
        yield _compute(batch, inputs, source, device, None if keep_silence else shortest, cache)
