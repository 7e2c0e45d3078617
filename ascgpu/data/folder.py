"""Folders of recordings: finding the files, and one subfolder a class."""

import os
from pathlib import Path

from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import Clip, Corpus, clean
from ascgpu.data.recording import AUDIO

_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _unreadable(error: OSError) -> None:
    raise error


def find(root: Path, kind: str) -> list[Path]:
    """The recordings below `root`, sorted; or `root` itself if it is no folder."""
    if not root.is_dir():
        return [root]
    suffixes = AUDIO if kind == "audio" else {".npy"}
    found, seen = [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_unreadable):
        real = Path(folder).resolve()
        fresh = real not in seen  # a link may lead back to where we have been
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if fresh and not is_clutter(name))
        paths = [Path(folder, name) for name in names if fresh and not is_clutter(name)]
        found += [path for path in paths if path.suffix.lower() in suffixes]
    return sorted(found)


def require_found(root: Path, kind: str) -> list[Path]:
    if found := find(root, kind):
        return found
    if kind != "audio":
        raise UserError(f"No .npy files in {root}; this run or model takes {kind} arrays.")
    advice = " Its .npy files need data.input=logmel or features." if find(root, "logmel") else ""
    raise UserError(f"No audio files in {root}.{advice}")


def read_folder(root: Path, kind: str) -> Corpus:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. For a table of files, use data=table.")
    names = [path.relative_to(root) for path in require_found(root, kind)]
    if loose := [name for name in names if len(name.parts) == 1]:
        raise UserError(
            f"Recordings must be in one subfolder a class, but these lie directly in {root}: "
            f"{listing(loose)}. Move them, or list files and labels with data=table."
        )
    return Corpus([Clip(root / name, name.as_posix(), clean(name.parts[0])) for name in names])
