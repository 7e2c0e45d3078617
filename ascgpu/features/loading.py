"""The features of a whole set of clips, through the cache, within the memory budget."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from ascgpu.audio.batches import Piece, Request
from ascgpu.audio.source import Source
from ascgpu.core.files import require_space, size_text
from ascgpu.core.frames import Frames
from ascgpu.features.base import Input
from ascgpu.features.cache import FeatureCache
from ascgpu.features.inputs import Duration
from ascgpu.features.pipeline import Computed, stream
from ascgpu.runtime import devices, memory, session
from ascgpu.runtime.console import log, progress_bar
from ascgpu.runtime.store import Store

_LARGE_JOB = 1e9  # bytes
_SPARE = 1.05


@dataclass(frozen=True)
class Loaded:
    pieces: list[Piece]  # all, with failures and remarks among them
    usable: list[Piece]
    inputs: dict[Input, Frames]  # a sequence for each usable piece, and always their `Duration`


class _Collected:
    """One input's rows, in an array that is allocated once unless the estimate was too low."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._used = device, 0
        self._values = torch.empty(0, 0, device=device)
        self._lengths: list[np.ndarray] = []

    def add(self, clips: Frames, share_done: float, share_of_inputs: float) -> None:
        rows = clips.contiguous().values
        used = self._used + len(rows)
        if used > len(self._values):
            size = max(used / share_done * _SPARE, 1.25 * len(self._values))
            larger = memory.allocate((int(size), clips.width), self._device, share_of_inputs)
            if self._used:
                larger[: self._used] = self._values[: self._used]
            self._values = larger
        self._values[self._used : used] = rows
        self._used = used
        self._lengths.append(clips.lengths)

    def frames(self) -> Frames:
        return Frames.packed(self._values[: self._used], np.concatenate(self._lengths))


def _size(frames: Frames) -> int:
    return 4 * int(frames.lengths.sum()) * frames.width


def _require_disk(store: Store, batch: Computed, share: float, share_left: float) -> None:
    """Estimate from a batch that is `share` of all what the rest takes; stop if it cannot fit."""
    held = int(sum(map(_size, batch.inputs.values())) / share)
    computed = np.mean([piece.format is not None for piece in batch.usable])
    cached = int(held * share_left * computed)
    spilled = 0 if memory.fits(held, devices.CPU) else memory.LARGE_ARRAYS * held
    if cached + spilled > _LARGE_JOB:
        log.info(
            f"Disk needed in {store.root}: about {size_text(cached)} for features"
            + (f", and up to {size_text(spilled)} while training." if spilled else ".")
        )
    require_space(store.root, cached + spilled)


def load(
    requests: Sequence[Request], seconds: np.ndarray, inputs: Sequence[Input], source: Source
) -> Loaded:
    """`seconds` [requests] is about how long each is, from which the arrays' sizes are foreseen."""
    device, store = session.current().device, session.current().store
    inputs = [*dict.fromkeys([*inputs, Duration()])]
    collected = {wanted: _Collected(device) for wanted in inputs}
    pieces: list[Piece] = []
    usable: list[Piece] = []
    bounds = np.concatenate([[0], np.cumsum(seconds + 1e-3)])
    share_done, disk_checked = 0.0, not (store and store.can_write())
    with (
        FeatureCache(store, inputs, source, device) if store else nullcontext() as cache,
        progress_bar(len(requests), "Features") as progress,
    ):
        for batch in stream(requests, inputs, source, device, cache):
            last, share_before = batch.pieces[-1], share_done
            reached = min(bounds[last.request + 1], bounds[last.request] + (last.end or np.inf))
            share_done = reached / bounds[-1]
            pieces += batch.pieces
            usable += batch.usable
            if store and not disk_checked and any(piece.format for piece in batch.usable):
                _require_disk(store, batch, max(share_done - share_before, 1e-6), 1 - share_before)
                disk_checked = True
            size = sum(map(_size, batch.inputs.values()))
            for wanted, frames in batch.inputs.items():
                collected[wanted].add(frames, share_done, _size(frames) / size)
            progress.update(last.request + 1 - progress.n)
    return Loaded(pieces, usable, {key: collected[key].frames() for key in inputs if usable})
