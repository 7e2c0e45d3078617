"""Folders of recordings: finding the files, and one subfolder a class."""

import os
from collections import Counter
from itertools import filterfalse
from operator import attrgetter
from pathlib import Path

from ascgpu.audio.formats import AUDIO_SUFFIXES
from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import Clip, Corpus, clean

_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _unreadable(error: OSError) -> None:
    raise error


def _folders(root: Path) -> tuple[dict[Path, list[str]], list[Path]]:
    """Below `root`, less clutter: each folder's file names, and folders that were met again."""
    listed: dict[Path, list[str]] = {}
    repeats: list[Path] = []
    visited: set[Path] = set()
    top = root.resolve()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_unreadable):
        real, parent = Path(folder).resolve(), Path(folder).parent.resolve()
        # A link may lead back to where we have been, or on to a folder that has its own turn.
        is_alias = bool(visited) and Path(folder).is_symlink() and _has_a_turn(real, top)
        if real in visited or is_alias:
            subfolders.clear()
            repeats += [] if parent.is_relative_to(real) else [Path(folder)]
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        listed[Path(folder)] = [*filterfalse(is_clutter, names)]
    return listed, repeats


def _walk(root: Path, kind: str) -> tuple[list[Path], list[Path], list[Path]]:
    """The recordings below `root`, the other files, and folders that were met again."""
    suffixes = AUDIO_SUFFIXES if kind == "audio" else {".npy"}
    (listed, repeats), recordings, others = _folders(root), list[Path](), list[Path]()
    for folder, names in listed.items():
        for path in map(folder.joinpath, names):
            (recordings if path.suffix.lower() in suffixes else others).append(path)
    return sorted(recordings, key=attrgetter("parts")), sorted(others), repeats


def _has_a_turn(folder: Path, root: Path) -> bool:
    return folder.is_relative_to(root) and not any(map(is_clutter, folder.relative_to(root).parts))


def find(root: Path, kind: str) -> list[Path]:
    """The recordings below `root`, sorted; or `root` itself if it is no folder."""
    return _walk(root, kind)[0] if root.is_dir() else [root]


def find_texts(root: Path) -> list[Path]:
    listed = _folders(root)[0].items()
    texts = (at / name for at, names in listed for name in names if name.lower().endswith(".txt"))
    return sorted(filter(Path.is_file, texts))


def _nothing_in(root: Path, kind: str) -> UserError:
    if kind != "audio":
        return UserError(f"No .npy files in {root}; this run or model takes {kind} arrays.")
    advice = " Its .npy files need data.input=logmel or features." if find(root, "logmel") else ""
    return UserError(f"No audio files in {root}.{advice}")


def find_with_notes(root: Path, kind: str) -> tuple[list[Path], list[str]]:
    """One or more recordings, as `find` gives them, and notes on what was passed over."""
    if not root.is_dir():
        return [root], []
    recordings, others, repeats = _walk(root, kind)
    # A link to a folder that is gone, as on an unmounted disk, may have been a whole class.
    if broken := [p for p in others if not p.exists() and _may_be_folder(p, root)]:
        links = (f"{path.relative_to(root)} (to {path.readlink()})" for path in broken)
        raise UserError(
            f"These links in {root} lead nowhere: {listing(links)}. Mend or remove them."
        )
    if not recordings:
        raise _nothing_in(root, kind)
    notes = []
    if others:
        counts = Counter(path.suffix.lower() or "no extension" for path in others)
        kinds = listing((f"{count} {suffix}" for suffix, count in counts.most_common()), 8)
        notes.append(
            f"{len(others)} file(s) in {root} were passed over, as they are not named like "
            f"{'audio' if kind == 'audio' else '.npy arrays'} ({kinds}): "
            f"{listing(path.relative_to(root) for path in others)}."
        )
    if repeats:
        notes.append(
            f"These links in {root} were passed over, as they lead to folders that are read under "
            f"another name: {listing(path.relative_to(root) for path in repeats)}."
        )
    return recordings, notes


def _may_be_folder(link: Path, root: Path) -> bool:
    """Directly in the root, a name with a dot may still be a class, such as `st. james park`."""
    return link.is_symlink() and (link.parent == root or not link.suffix[1:].isalnum())


def require_found(root: Path, kind: str) -> list[Path]:
    return find_with_notes(root, kind)[0]


def read_folder(root: Path, kind: str) -> Corpus:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. For a table of files, use data=table.")
    paths, notes = find_with_notes(root, kind)
    names = [path.parts[len(root.parts) :] for path in paths]
    if loose := [name[0] for name in names if len(name) == 1]:
        raise UserError(
            f"Recordings must be in one subfolder a class, but these lie directly in {root}: "
            f"{listing(loose)}. Move them, list files and labels with data=table, or use "
            "data=spans if they have label files."
        )
    subfolders = {p.name for p in root.iterdir() if p.is_dir() and not is_clutter(p.name)}
    if empty := sorted(subfolders - {name[0] for name in names}):
        notes.append(
            f"These folders gave no recordings, and so are no classes: {listing(empty, 20)}."
        )
    clips = [Clip(p, "/".join(name), clean(name[0])) for p, name in zip(paths, names, strict=True)]
    return Corpus(clips, notes=tuple(notes))
