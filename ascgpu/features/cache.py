"""The cache of features: for each input a folder of packs, each with the rows of many clips.

A pack is written whole, under a new name, and never changed. So runs can share the folder, and a
kill loses only the pack that was being filled. Each clip's rows have a checksum of their own.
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

from ascgpu.audio.source import Source
from ascgpu.core.frames import Frames
from ascgpu.core.kinds import describe
from ascgpu.features.base import Input
from ascgpu.runtime.store import Store, code_digest, digest, plugin_digest

CODE = "features", "audio", "core/frames.py", "data/copies.py", "solvers/linear.py"
_LIBRARIES = "torch", "torchaudio", "soundfile", "soxr", "av"
_PACK_BYTES, _PACK_SECONDS = 1 << 24, 10.0  # a pack is closed when it reaches either
# A pack is the count of its clips in 8 bytes, one of these for each clip, and then the rows.
_ENTRY = np.dtype(
    [("key", "V16"), ("offset", "<u8"), ("rows", "<u4"), ("width", "<u4"), ("checksum", "<u8")]
)


@cache
def _version(library: str) -> str | None:
    with suppress(PackageNotFoundError):  # the feature that needs it then says so
        return version(library)
    return None


def _libraries(wanted: Input) -> list[str | None]:
    return [*map(_version, _LIBRARIES + (wanted.feature.libraries if wanted.feature else ()))]


def _checksum(key: bytes, rows: np.ndarray) -> int:
    seed = int.from_bytes(key[:8], "little") ^ rows.shape[1]
    return xxhash.xxh3_64_intdigest(rows.data, seed)


def _entries(pack: Path) -> np.ndarray:
    """Empty for a pack that is damaged or has gone."""
    with suppress(OSError), pack.open("rb") as file:
        size = int.from_bytes(file.read(8), "little") * _ENTRY.itemsize
        if size + 8 <= pack.stat().st_size:
            return np.frombuffer(file.read(size), _ENTRY)
    return np.empty(0, _ENTRY)


def _mapped(pack: Path) -> mmap.mmap:
    with pack.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class FeatureCache:
    """A context manager. What is added is written by another thread, at the latest on exit."""

    def __init__(self, store: Store, inputs: Sequence[Input], source: Source, device: torch.device):
        self._store = store
        shared = describe(source), device.type, code_digest(*CODE)
        self._folders = [
            store.folder("features")
            / digest(describe(wanted), plugins, _libraries(wanted), *shared)
            if (plugins := plugin_digest(wanted))
            else None
            for wanted in inputs
        ]
        # Names begin with the time, so a clip that was computed again overrides a damaged copy.
        self._indices = [
            {
                entry[0]: (pack, entry)
                for pack in sorted(folder.glob("*.pack") if folder else ())
                for entry in _entries(pack).tolist()
            }
            for folder in self._folders
        ]
        self._mapped = lru_cache(64)(_mapped)
        self._waiting: dict[int, list[tuple[list[bytes], Frames]]] = defaultdict(list)
        self._waiting_bytes, self._last_flush = [0] * len(inputs), time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []

    def _rows(self, key: bytes, pack: Path, entry: tuple) -> np.ndarray | None:
        _, offset, count, width, checksum = entry
        try:
            rows = np.ndarray((count, width), "<f4", self._mapped(pack), offset)
        except (OSError, ValueError, TypeError, OverflowError):
            return None
        return rows if rows.size and _checksum(key, rows) == checksum else None

    def look_up(self, key: bytes) -> list[np.ndarray | None]:
        """A clip's [rows, values] for each input; None where they are absent or damaged."""
        return [self._rows(key, *index[key]) if key in index else None for index in self._indices]

    def add(self, input_number: int, keys: list[bytes], clips: Frames) -> None:
        if not (keys and self._folders[input_number] and self._store.writable):
            return
        self._waiting[input_number].append((keys, clips))
        self._waiting_bytes[input_number] += clips.values.nbytes
        if time.monotonic() > self._last_flush + _PACK_SECONDS:
            self._flush_all()
        elif self._waiting_bytes[input_number] >= _PACK_BYTES:
            self._flush(input_number)

    def _flush(self, input_number: int) -> None:
        while len(self._writes) > len(self._folders):  # a slow disk must not fill the memory
            self._writes.pop(0).result()
        folder, parts = self._folders[input_number], self._waiting.pop(input_number)
        self._waiting_bytes[input_number] = 0
        assert folder
        self._writes.append(self._writer.submit(self._write, folder, parts))

    def _flush_all(self) -> None:
        self._last_flush = time.monotonic()
        for input_number in list(self._waiting):
            self._flush(input_number)

    def _write(self, folder: Path, parts: list[tuple[list[bytes], Frames]]) -> None:
        count = sum(len(keys) for keys, _ in parts)
        entries, blocks, offset = [], [], 8 + count * _ENTRY.itemsize
        for keys, clips in parts:
            values = clips.values.cpu().numpy()
            for key, start, length in zip(
                keys, clips.starts.tolist(), clips.lengths.tolist(), strict=True
            ):
                rows = values[start : start + length]
                entries.append((key, offset, *rows.shape, _checksum(key, rows)))
                offset += rows.nbytes
            blocks.append(values.data)
        head = count.to_bytes(8, "little") + np.array(entries, _ENTRY).tobytes()
        name = f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}.pack"
        self._store.write(folder / name, [head, *blocks])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush_all()
        self._writer.shutdown()
        self._mapped.cache_clear()
        for write in self._writes:
            write.result()
