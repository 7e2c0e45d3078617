"""The files that a list names."""

import os
import unicodedata
from pathlib import Path
from typing import Any

from ascgpu.data.corpus import Clip, clean


class Files:
    """The files that a list names below `root`, however it and the disk encode their accents."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._entries: dict[Path, dict[str, str]] = {}

    def _spelled(self, folder: Path, part: str) -> str:
        if part.isascii() or os.path.lexists(folder / part):
            return part
        if folder not in self._entries:
            try:
                self._entries[folder] = {_composed(p.name): p.name for p in folder.iterdir()}
            except OSError:  # the file is reported as missing when it is read
                self._entries[folder] = {}
        return self._entries[folder].get(_composed(part), part)

    def clip(self, listed: str, label: str = "", **facts: Any) -> Clip:
        name = Path(listed.replace("\\", "/"))
        path = self.root / name
        if not listed.isascii():
            path = self.root
            for part in name.parts:
                path /= self._spelled(path, part)
        return Clip(path, _composed(name.as_posix()), clean(label), **facts)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
