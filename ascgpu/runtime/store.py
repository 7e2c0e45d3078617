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

Entry = dict[str, np.ndarray]

# All that the cache holds is below these, so clearing it touches nothing else in its folder.
SECTIONS = ("features", "clusterings", "folds", "demo", "spill")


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
    writable: bool = True

    @staticmethod
    def at(cache_dir: str | Path | None) -> "Store":
        root = Path(cache_dir).expanduser() if cache_dir else platformdirs.user_cache_path("ascgpu")
        return Store(root.absolute())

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
        body = content[16:]
        return (
            safetensors.numpy.load(body) if xxhash.xxh3_128_digest(body) == content[:16] else None
        )

    def put(self, section: str, key: str, entry: Entry) -> None:
        body = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in entry.items()})
        self.write(self.path(section, key), [xxhash.xxh3_128_digest(body), body])

    def write(self, path: Path, parts: Iterable[bytes | memoryview]) -> None:
        if not self.writable:
            return
        try:
            with files.atomic(path) as partial, partial.open("wb") as file:
                file.writelines(parts)
        except OSError as error:
            self.writable = False
            log.warning(f"Nothing more is cached in {self.root}: {error.strerror}.")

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
