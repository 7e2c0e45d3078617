"""A folder of recordings with label files beside them, or in a folder of their own."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path

from ascgpu.audio import audiomoth
from ascgpu.audio.recording import Recording
from ascgpu.core.errors import BadFile, UserError, listing
from ascgpu.data.corpus import Clip, Corpus, Span, absolute, clean
from ascgpu.data.readers.folder import find, find_texts, require_found
from ascgpu.data.spans import label_files
from ascgpu.data.spans.checks import NO_LABEL
from ascgpu.data.spans.label_files import NO_OFFSET, Entry

# One of the words that follow a recording's name in that of its label file.
_ENDING = re.compile(r"(\.table\.?\d+|\.[a-z_]+|[_ -]labels?)$")
_MEANT = re.compile("label|selection", re.IGNORECASE)
_TRIGGERED = (
    "is about a triggered AudioMoth file, whose quiet gaps an editor does not show: expand the "
    "file with the AudioMoth Configuration App, and label the result"
)


def _key(name: Path | str) -> str:
    return clean(Path(name).as_posix()).casefold()


class _Recordings:
    """Finds the recording that a label file, or a line of one, is about."""

    def __init__(self, root: Path, names: list[Path]) -> None:
        self._root = absolute(root)
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_file_name: dict[str, list[Path]] = defaultdict(list)
        for name in names:
            for spelling in name, name.with_suffix(""):
                self._by_path[_key(spelling)].append(name)
                self._by_file_name[_key(spelling.name)].append(name)

    def beside(self, label_file: Path) -> list[Path]:
        stem, is_shorter = _key(label_file), 1
        while is_shorter and stem not in self._by_path:
            stem, is_shorter = _ENDING.subn("", stem)
        return self._by_path.get(stem, [])

    def likeness(self, written: str, name: Path) -> int:
        """How many folders agree. `written` may be of another computer, so only its end counts."""
        theirs, ours = (_key(path).split("/")[-2::-1] for path in (written, self._root / name))
        return len([*takewhile(lambda pair: pair[0] == pair[1], zip(theirs, ours, strict=False))])

    def named(self, written: str, label_file: Path) -> list[Path]:
        """Those that fit best. A file may have been converted since, and so have another suffix."""
        file = Path(_key(written))
        names = self._by_file_name.get(file.name) or self._by_file_name.get(file.stem, [])
        fits = {n: (self.likeness(written, n), n.parent == label_file.parent) for n in names}
        best = max(fits.values(), default=None)
        return [name for name, fit in fits.items() if fit == best]


def has_label_files(root: Path) -> bool:
    """Whether label files, and not subfolders, say what the recordings below `root` hold."""
    texts = [path for path in find_texts(root) if path.stat().st_size]
    names = [path.relative_to(root) for path in find(root, "audio")] if texts else []
    recordings, labelled = _Recordings(root, names), 0
    for path in texts:
        is_beside = recordings.beside(path.relative_to(root))
        if is_beside or path.name.casefold().endswith("selections.txt"):
            labelled += bool(label_files.format_of(path)) * (1 if is_beside else len(names))
    is_loose = any(len(name.parts) == 1 for name in names)
    return labelled > 0 and (is_loose or 2 * labelled >= len(names))


def _matches(
    recordings: _Recordings, tables: dict[Path, list[Entry]]
) -> dict[tuple[Path, str], list[Path]]:
    """By label file and by what its lines call a recording: the recordings that this may be."""
    matches, claims = {}, defaultdict(list)
    for file, entries in tables.items():
        beside = recordings.beside(file)
        called = {e.recording for e in entries} | {e.last_recording for e in entries}
        # Raven names a table after the first file of its sequence, which may have been renamed.
        is_about_first = len(called - {""}) <= 1 and all((e.lead or 0) < 0.1 for e in entries)
        matches[file, ""] = beside if len(called - {""}) <= 1 else []
        for written in called - {""}:
            names = recordings.named(written, file)
            matches[file, written] = names or (beside if is_about_first else [])
            if len(names) == 1 and "/" in written:
                claims[names[0]].append((recordings.likeness(written, names[0]), file, written))
    # Recorders on one schedule give their files the same names, so two paths are two recordings.
    for rivals in claims.values():
        most = max(likeness for likeness, *_ in rivals)
        best = [file for likeness, file, _ in rivals if likeness == most]
        for likeness, file, written in rivals:
            if likeness < most or best.count(file) > 1:
                matches[file, written] = []
    return matches


def _parts(entry: Entry, names: list[Path], root: Path) -> Iterator[tuple[Path, Entry]]:
    """A selection that runs on into the next file is a span of each."""
    if len(names) == 1 or not entry.end:
        yield names[0], entry
        return
    with Recording(root / names[0]) as recording:
        length = recording.skip(1 << 62) / recording.format.rate
    yield names[0], replace(entry, end=min(entry.end, length))
    if entry.end > length:
        yield names[1], replace(entry, start=0.0, end=round(entry.end - length, 6))


def read_span_folder(root: Path, labels: Path, kind: str, label_column: str | None) -> Corpus:
    """The spans as they are written. A label file without any gives a clip without a label."""
    if not (root.is_dir() and labels.is_dir()):
        raise UserError(f"{labels} is not a folder. For a table of spans, use data=table.")
    names = [path.relative_to(root) for path in require_found(root, kind)]
    recordings, has_gaps = _Recordings(root, names), cache(audiomoth.has_gaps)
    tables, strays = {}, []
    for path in find_texts(labels):
        file, format = path.relative_to(labels), label_files.format_of(path)
        beside = recordings.beside(file)
        # What is named as a label file is read whatever it holds, so that its faults are told.
        is_namesake = any(_key(file.stem) in (_key(n.stem), _key(n.name)) for n in beside)
        is_meant = is_namesake or _MEANT.search(file.name) or (format and path.stat().st_size)
        if format == "raven" or (beside and is_meant):
            tables[file] = label_files.read_entries(path, label_column)
        else:
            strays.append(file)
    matches = _matches(recordings, tables)
    clips: list[Clip] = []
    failures, sources = {}, defaultdict(set)

    def recording_of(file: Path, written: str) -> Path:
        if len(found := matches[file, written]) > 1:
            raise UserError(f"could be about any of {listing(found)}; rename them")
        if not found:
            raise UserError(f"is about {written or 'a recording'}, which is not in {root}")
        if has_gaps(root / found[0]):
            raise UserError(_TRIGGERED)
        return found[0]

    def add(name: Path, entry: Entry, place: str) -> None:
        times, span = (entry.start, entry.end), Span(place, fault=entry.fault)
        clips.append(
            Clip(root / name, name.as_posix(), entry.label, start=times[0], end=times[1], span=span)
        )

    for file, entries in tables.items():
        beside, has_channels = recordings.beside(file), len({e.channel for e in entries} - {""}) > 1
        if not entries and len(beside) == 1:
            add(beside[0], Entry(0), str(file))
        for entry in entries:
            place = f"{file}, line {entry.line}" + f", channel {entry.channel}" * has_channels
            entry = entry if entry.label or entry.fault else replace(entry, fault=NO_LABEL)
            found = []
            try:
                found.append(recording_of(file, entry.recording))
                if beside and found[0] not in beside and entry.lead is None and entry.end:
                    raise UserError(f"is about a later file of a sequence, but {NO_OFFSET}")
                if entry.last_recording:
                    found.append(recording_of(file, entry.last_recording))
                for name, part in _parts(entry, found, root):
                    add(name, part, place)
                    sources[name.as_posix()].add(file)
            except UserError as error:
                fault = (
                    f"is about a file that {error}" if isinstance(error, BadFile) else str(error)
                )
                if found:  # whose sound must then not become background
                    add(found[0], Entry(entry.line, fault=fault), place)
                else:
                    failures[place] = fault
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
    moved = {
        f"{Path(written).parent} and {found[0].parent}"
        for (_, written), found in matches.items()
        if "/" in written and found and found[0].parent.name
        if not recordings.likeness(written, found[0])
    }
    if moved:
        notes.append(
            f"Check that these folders are the same, as was assumed: {listing(sorted(moved))}."
        )
    if twice := [name for name, files in sources.items() if len(files) > 1]:
        notes.append(f"These have several label files, and all were read: {listing(twice)}.")
    if strays:
        notes.append(f"These text files match no recording, and were not read: {listing(strays)}.")
    return Corpus(clips, notes=tuple(notes), failures=failures)
