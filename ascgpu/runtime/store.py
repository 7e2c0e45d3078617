"""The cache on disk: checksummed entries of named arrays, safe to share between runs."""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy
import xxhash

from ascgpu.core import files, kinds
from ascgpu.runtime.console import log
from ascgpu.runtime.options import Runtime

Entry = dict[str, np.ndarray]

# All that the cache holds is below these, so clearing it touches nothing else in its folder.
_LIMITED = "features", "headers", "clusterings", "folds"
SECTIONS = *_LIMITED, "demo", "spill"


def digest(*parts: Any) -> str:
    """A key for plain values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, default=str).encode())


def file_digest(path: Path) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


@cache
def code_digest(*places: str) -> str:
    """A key for the Python source in these files and folders, given relative to the package."""
    roots = [Path(__file__).parents[1] / place for place in places]
    sources = [path for root in roots for path in sorted(root.rglob("*.py")) or [root]]
    return digest([file_digest(path) for path in sources if path.is_file()])


def plugin_digest(settings: Any) -> str | None:
    """A key for the users' code behind these settings. None if that code is in no file."""
    paths = kinds.plugin_files(settings)
    return None if paths is None else digest([file_digest(Path(path)) for path in paths])


@dataclass
class Store:
    """The cache only saves time: where it cannot be written, it is still read."""

    root: Path
    limit_gb: float = Runtime.cache_gb
    writable: bool = True
    _written: int = 0  # bytes

    @staticmethod
    def at(cache_dir: str | Path | None, limit_gb: float = Runtime.cache_gb) -> Store:
        root = Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("ascgpu")
        return Store(root.absolute(), limit_gb)

    def folder(self, section: str) -> Path:
        return self.root / f"ascgpu-{section}"

    def path(self, section: str, key: str) -> Path:
        return self.folder(section) / key[:2] / key

    def get(self, section: str, key: str) -> Entry | None:
        """None if the entry is absent or damaged."""
        try:
            content = self.path(section, key).read_bytes()
        except OSError:
            return None
        self.mark_used(self.path(section, key))
        body = content[16:]
        return (
            safetensors.numpy.load(body) if xxhash.xxh3_128_digest(body) == content[:16] else None
        )

    def put(self, section: str, key: str, entry: Entry) -> None:
        body = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in entry.items()})
        self.write(self.path(section, key), [xxhash.xxh3_128_digest(body), body])

    def write(self, path: Path, parts: Iterable[bytes | memoryview]) -> None:
        if not self.writable or self._written > self.limit_gb * 1e9:
            return
        try:
            with files.atomic(path) as partial, partial.open("wb") as file:
                file.writelines(parts)
                self._written += file.tell()
        except OSError as error:
            self.writable = False
            log.warning(f"Nothing more is cached in {self.root}: {error.strerror}.")

    def mark_used(self, path: Path) -> None:
        with suppress(OSError):
            os.utime(path)

    def trim(self) -> None:
        """If anything was written, drop what was used longest ago, down to the limit."""
        entries = []
        for section in _LIMITED if self._written else ():
            for path in self.folder(section).glob("*/*"):
                with suppress(OSError):  # another run may have dropped it
                    entries.append((path.stat(), path))
        size = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            if (size := size + status.st_size) > self.limit_gb * 1e9:
                with suppress(OSError):
                    path.unlink()

    def remove(self, section: str, key: str) -> None:
        with suppress(OSError):
            self.path(section, key).unlink()

    def can_write(self) -> bool:
        existing = next(folder for folder in (self.root, *self.root.parents) if folder.exists())
        return self.writable and existing.is_dir() and os.access(existing, os.W_OK)

    def size(self, section: str) -> int:
        return sum(p.stat().st_size for p in self.folder(section).rglob("*") if p.is_file())

    def clear(self) -> None:
        for section in SECTIONS:
            if self.folder(section).exists():
                shutil.rmtree(self.folder(section))
