"""The features of a whole set of clips, through the cache, within the memory budget."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from ascgpu.audio.formats import Source
from ascgpu.core.files import require_space, size_text
from ascgpu.core.frames import Frames
from ascgpu.data.corpus import Clip
from ascgpu.features.base import Input
from ascgpu.features.tiles import Duration
from ascgpu.pipeline.batches import batches
from ascgpu.pipeline.cache import FeatureCache
from ascgpu.pipeline.clips import Clips
from ascgpu.runtime import devices, memory, session
from ascgpu.runtime.console import log, progress_bar
from ascgpu.runtime.store import Store

_LARGE_JOB = 1e9  # bytes
_SPARE = 1.05


class _Collected:
    """One input's rows, in an array that is allocated once unless the estimate was too low."""

    def __init__(self) -> None:
        self._values, self._used = torch.empty(0, 0), 0
        self._lengths: list[np.ndarray] = []

    def add(self, clips: Frames, share_done: float, share_of_inputs: float) -> None:
        rows = clips.contiguous().values
        used = self._used + len(rows)
        if used > len(self._values):
            shape = int(max(used / share_done * _SPARE, 1.25 * len(self._values))), clips.width
            larger = memory.allocate(shape, rows.device, share_of_inputs, rows.dtype)
            if self._used:
                larger[: self._used] = self._values[: self._used]
            self._values = larger
        self._values[self._used : used] = rows
        self._used = used
        self._lengths.append(clips.lengths)

    def frames(self) -> Frames:
        return Frames.packed(self._values[: self._used], np.concatenate(self._lengths))


def _size(frames: Frames) -> int:
    return frames.values.element_size() * int(frames.lengths.sum()) * frames.width


def _require_disk(store: Store, size: int, uncached_share: float) -> None:
    """Say what features of `size` bytes take, and stop if that cannot fit."""
    cached = int(min(size * uncached_share, store.limit_gb * 1e9))
    spilled = 0 if memory.fits(size, devices.CPU) else memory.LARGE_ARRAYS * size
    if cached + spilled > _LARGE_JOB:
        log.info(
            f"Disk needed in {store.root}: about {size_text(cached)} for features"
            + (f", and up to {size_text(spilled)} while training." if spilled else ".")
        )
    require_space(store.root, cached + spilled)


def load(clips: Sequence[Clip], inputs: Sequence[Input], source: Source) -> Clips:
    """All batches as one, always with the clips' `Duration`."""
    device, store = session.current().device, session.current().store
    inputs = [*dict.fromkeys([*inputs, Duration()])]
    collected = {wanted: _Collected() for wanted in inputs}
    elapsed = np.cumsum([0, *(clip.seconds + 1e-3 for clip in clips)])
    parts, done, is_disk_checked = [], 0, not (store and store.can_write())
    with (
        FeatureCache(store, inputs, source, device) if store else nullcontext() as cache,
        progress_bar(len(clips), "Features") as progress,
    ):
        for batch in batches(clips, inputs, source, device, cache=cache):
            share_before = elapsed[done] / elapsed[-1]
            done += len(batch) + len(batch.failures)
            share_done, size = elapsed[done] / elapsed[-1], sum(map(_size, batch.inputs.values()))
            if store and cache and size and cache.has_grown and not is_disk_checked:
                _require_disk(store, int(size / (share_done - share_before)), 1 - share_before)
                is_disk_checked = True
            for wanted, frames in batch.inputs.items():
                collected[wanted].add(frames, share_done, _size(frames) / size)
            parts.append(replace(batch, inputs={}))
            progress.update(done - progress.n)
    whole = Clips.joined(parts)
    return replace(whole, inputs={key: collected[key].frames() for key in inputs if len(whole)})
