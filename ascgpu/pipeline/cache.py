"""The cache of features: for each input a folder of packs, each with the rows of many clips.

A pack is written whole, under a new name, and never changed. So runs can share the folder, and a
kill loses only the pack that was being filled.
"""

import mmap
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Self

import numpy as np
import torch
import xxhash

from ascgpu.audio.formats import Source
from ascgpu.core.frames import download
from ascgpu.core.kinds import classes_in
from ascgpu.core.plain import describe
from ascgpu.features.base import Input
from ascgpu.pipeline.clips import Clips
from ascgpu.runtime.store import Store, digest, plugin_digest

# Of all that comes before a feature: decoding, resampling, cutting silence and mixing channels.
READING_VERSION = 1
_PACK_BYTES, _PACK_SECONDS = 1 << 24, 10.0  # a pack is closed when it reaches either
# A pack is a head, an entry for each clip, the rows, and a checksum of all that in 8 bytes.
_HEAD = np.dtype([("clips", "<u8"), ("width", "<u4"), ("dtype", "S4")])
_ENTRY = np.dtype([("key", "<u8"), ("rows", "<u8")])


@cache
def _installed(library: str) -> str | None:
    with suppress(PackageNotFoundError):  # the feature that needs it then says so
        return version(library)
    return None


def _folder(store: Store, wanted: Input, *shared: object) -> Path | None:
    """None for a plugin whose code is in no file, so that a change to it would go unnoticed."""
    if not (plugins := plugin_digest(wanted)):
        return None
    versions = [getattr(kind, "version", None) for kind in classes_in(wanted)]
    libraries = [*map(_installed, wanted.feature.libraries if wanted.feature else ())]
    return store.folder("features") / digest(
        describe(wanted), plugins, versions, libraries, *shared
    )


def _entries(pack: Path) -> np.ndarray:
    """Empty for a pack that is damaged or has gone."""
    with suppress(OSError, ValueError), pack.open("rb") as file:
        size = int(np.frombuffer(file.read(_HEAD.itemsize), _HEAD, 1)["clips"][0]) * _ENTRY.itemsize
        if size < pack.stat().st_size:
            return np.frombuffer(file.read(size), _ENTRY)
    return np.empty(0, _ENTRY)


class FeatureCache:
    """A context manager. What is added is written by another thread, at the latest on exit."""

    def __init__(self, store: Store, inputs: Sequence[Input], source: Source, device: torch.device):
        self._store, shared = store, (READING_VERSION, describe(source), device.type)
        self._folders = {wanted: _folder(store, wanted, *shared) for wanted in inputs}
        # Names begin with the time, so a clip that was computed again overrides a damaged copy.
        found = [
            (number, pack, _entries(pack))
            for number, folder in enumerate(self._folders.values())
            for pack in sorted(folder.glob("*.pack") if folder else ())
        ]
        self._packs = [pack for _, pack, _ in found]
        self._keys = np.unique(np.concatenate([np.empty(0, "u8"), *(e["key"] for *_, e in found)]))
        # For each key and input: the pack, or -1; and its first row there, and the row after.
        self._table = np.full((len(self._keys), len(inputs), 3), -1, np.int32)
        for index, (number, _, entries) in enumerate(found):
            stops = entries["rows"].cumsum()
            columns = np.full(len(entries), index), stops - entries["rows"], stops
            self._table[self._keys.searchsorted(entries["key"]), number] = np.stack(columns, 1)
        self._is_whole: dict[int, bool] = {}
        self._rows = lru_cache(256)(self._mapped_rows)

        self._waiting: dict[Input, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self.has_grown, self._last_flush = False, time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []

    def _mapped_rows(self, index: int) -> np.ndarray | None:
        """All of a pack's [rows, values]. None if it is damaged or has gone."""
        try:
            with self._packs[index].open("rb") as file:
                content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError, ValueError:
            return None
        if index not in self._is_whole:
            self._is_whole[index] = xxhash.xxh3_64_digest(content[:-8]) == content[-8:]
            self._store.mark_used(self._packs[index])
        if not self._is_whole[index]:
            return None
        clips, width, dtype = np.frombuffer(content, _HEAD, 1)[0].tolist()
        rows = content[_HEAD.itemsize + clips * _ENTRY.itemsize : -8]
        return np.frombuffer(rows, dtype.decode()).reshape(-1, width)

    def look_up(self, key: bytes) -> list[np.ndarray | None]:
        """A clip's [rows, values] for each input, or None. Empty if it has none of them."""
        number = np.frombuffer(key, "<u8")[0]
        if (place := self._keys.searchsorted(number)) == len(self._keys) or self._keys[
            place
        ] != number:
            return []
        return [
            None if pack < 0 or (rows := self._rows(pack)) is None else rows[first:stop]
            for pack, first, stop in self._table[place].tolist()
        ]

    def add(self, clips: Clips) -> None:
        inputs = [wanted for wanted in clips.inputs if self._folders[wanted]]
        if not (len(clips) and self._store.writable):
            return
        self.has_grown = True
        keys = np.frombuffer(b"".join(clips.contents), "<u8")[::2]
        arrays = download([clips[wanted].contiguous().values for wanted in inputs])
        is_due = time.monotonic() > self._last_flush + _PACK_SECONDS
        for wanted, rows in zip(inputs, arrays, strict=True):
            entries = np.rec.fromarrays([keys, clips[wanted].lengths], _ENTRY)
            self._waiting[wanted].append((entries, rows))
            if sum(rows.nbytes for _, rows in self._waiting[wanted]) >= _PACK_BYTES:
                self._flush(wanted)
        if is_due:
            self._flush_all()

    def _flush(self, wanted: Input) -> None:
        while len(self._writes) > len(self._folders):  # a slow disk must not fill the memory
            self._writes.pop(0).result()
        self._writes.append(self._writer.submit(self._write, wanted, self._waiting.pop(wanted)))

    def _flush_all(self) -> None:
        self._last_flush = time.monotonic()
        for wanted in list(self._waiting):
            self._flush(wanted)

    def _write(self, wanted: Input, parts: list[tuple[np.ndarray, np.ndarray]]) -> None:
        entries, rows = zip(*parts, strict=True)
        head = np.array((sum(map(len, entries)), rows[0].shape[1], rows[0].dtype.str), _HEAD)
        blocks = [head.tobytes(), *(e.tobytes() for e in entries), *(r.data for r in rows)]
        checksum = xxhash.xxh3_64()
        for block in blocks:
            checksum.update(block)
        folder, name = self._folders[wanted], f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}.pack"
        assert folder
        self._store.write(folder / name, [*blocks, checksum.digest()])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush_all()
        self._writer.shutdown()
        self._rows.cache_clear()
        for write in self._writes:
            write.result()
