"""A folder of recordings with label files beside them, or in a folder of their own."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from ascgpu.core.errors import UserError, listing
from ascgpu.data.corpus import Clip, Corpus, Span, clean
from ascgpu.data.readers.folder import find, find_texts, require_found
from ascgpu.data.spans import label_files

# What follows a recording's name in that of its label file.
_ENDING = re.compile(r"(\.table\.\d+)?(\.selections)?\.txt$|[._ -]labels?\.txt$", re.IGNORECASE)


def _key(name: Path | str) -> str:
    return clean(Path(name).as_posix()).casefold()


class _Recordings:
    """Finds the recording that a label file, or a line of one, is about."""

    def __init__(self, names: list[Path]) -> None:
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_file_name: dict[str, list[Path]] = defaultdict(list)
        for name in names:
            for key in {_key(name), _key(name.with_suffix(""))}:
                self._by_path[key].append(name)
            self._by_file_name[_key(name.name)].append(name)

    def beside(self, label_file: Path) -> list[Path]:
        stems = _key(label_file)[:-4], _ENDING.sub("", _key(label_file))
        return next(filter(None, map(self._by_path.get, stems)), [])

    def named(self, written: str, label_file: Path) -> list[Path]:
        """`written` may be a path on another computer, so only its end counts."""
        file_name = PurePosixPath(written).name
        anywhere = self._by_file_name.get(_key(file_name), [])
        return (
            [
                name
                for name in anywhere
                if len(name.parts) > 1 and _key(written).endswith(f"/{_key(name)}")
            ]
            or self._by_path.get(_key(label_file.parent / file_name))
            or anywhere
        )


def has_label_files(root: Path) -> bool:
    """Whether label files, and not subfolders, say what the recordings below `root` hold."""
    texts = [path for path in find_texts(root) if path.stat().st_size]
    names = [path.relative_to(root) for path in find(root, "audio")] if texts else []
    recordings, labelled = _Recordings(names), 0
    for path in texts:
        is_beside = recordings.beside(path.relative_to(root))
        if is_beside or path.name.casefold().endswith("selections.txt"):
            labelled += bool(label_files.format_of(path)) * (1 if is_beside else len(names))
    is_loose = any(len(name.parts) == 1 for name in names)
    return labelled > 0 and (is_loose or 2 * labelled >= len(names))


def read_span_folder(root: Path, labels: Path, kind: str, label_column: str | None) -> Corpus:
    """The spans as they are written. A label file without any gives a clip without a label."""
    if not (root.is_dir() and labels.is_dir()):
        raise UserError(f"{labels} is not a folder. For a table of spans, use data=table.")
    names = [path.relative_to(root) for path in require_found(root, kind)]
    recordings = _Recordings(names)
    clips: list[Clip] = []
    failures, strays = {}, []

    def add(name: Path, label: str, start: float, end: float, span: Span) -> None:
        clips.append(Clip(root / name, name.as_posix(), label, start=start, end=end, span=span))

    for path in find_texts(labels):
        file = path.relative_to(labels)
        beside = recordings.beside(file)
        if not beside and label_files.format_of(path) != "raven":
            strays.append(file)
            continue
        if not (entries := label_files.read_entries(path, label_column)) and len(beside) == 1:
            add(beside[0], "", 0.0, 0.0, Span(str(file)))
        is_about_one = len({entry.recording for entry in entries}) == 1
        for entry in entries:
            place = f"{file}, line {entry.line}"
            matches = recordings.named(entry.recording, file) if entry.recording else beside
            if is_about_one and len(beside) == 1 and not matches:  # renamed or converted since
                matches = beside
            if len(matches) == 1:
                add(matches[0], entry.label, entry.start, entry.end, Span(place, fault=entry.fault))
            elif matches:
                failures[place] = f"could be about any of {listing(matches)}; rename them"
            else:
                failures[place] = (
                    f"is about {entry.recording or 'a recording'}, which is not in {root}"
                )
    if not clips and not failures:
        raise UserError(
            f"No recording in {root} has a label file. For a.wav, that is Audacity's a.txt or "
            "Raven's a.Table.1.selections.txt. If they lie elsewhere, give data.label_folder."
        )
    notes = []
    if unlabelled := sorted({name.as_posix() for name in names} - {clip.name for clip in clips}):
        notes.append(
            f"{len(unlabelled)} recording(s) have no labels, and were not used: "
            f"{listing(unlabelled)}."
        )
    if strays:
        notes.append(f"These text files match no recording, and were not read: {listing(strays)}.")
    return Corpus(clips, notes=tuple(notes), failures=failures)
