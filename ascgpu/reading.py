"""`ascgpu.read` lists labelled recordings, and `ascgpu.find` those that are to be labelled."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ascgpu.audio.arrays import Origin
from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.data.corpus import Clip, Corpus, DataSettings, absolute
from ascgpu.data.readers.folder import find_with_notes
from ascgpu.data.readers.layouts import Lists, Spans, layout_of
from ascgpu.data.readers.lists import clips_of, collected, origins_of, read_lists, require_list
from ascgpu.data.readers.table import read_paths
from ascgpu.runtime.store import Store

Place = str | os.PathLike[str]
_TABLES = ".csv", ".tsv", ".txt"


def _listed(
    source: Iterable[Any], rate: int | None, settings: dict[str, Any]
) -> tuple[Lists, list[Origin]]:
    require_list("The recordings", source)
    recordings = collected(source)
    has_arrays = not all(isinstance(recording, str | os.PathLike) for recording in recordings)
    if settings.get("input", "audio") != "audio":
        settings = settings | ({"frame_rate": rate} if rate else {})
    elif not has_arrays:
        settings = settings | {"rate": rate}
    layout: Lists = kinds.make(Lists, settings, "A list of recordings")
    rate = rate if layout.input == "audio" else layout.frame_rate
    return layout, origins_of(recordings, rate, layout.input)


def read(
    source: Place | Iterable[Any],
    labels: Iterable[Any] | None = None,
    *,
    groups: Iterable[Any] | None = None,
    folds: int | Iterable[Any] | None = None,
    names: Iterable[Any] | None = None,
    start: Iterable[float | None] | None = None,
    end: Iterable[float | None] | None = None,
    tags: Mapping[str, Iterable[Any]] | None = None,
    rate: int | None = None,
    **settings: Any,
) -> Corpus:
    """List labelled recordings. No audio is decoded yet.

    `source` is a folder with one subfolder a class, a table, or a DCASE, ESC-50 or UrbanSound8K
    set. Or it is a list of paths or arrays, with their `labels` and perhaps their `groups`,
    `folds` and `names`. Clips of a group stay on one side of every generated split. With
    `start` and `end` in seconds, entries are spans. Results are also given by each of the `tags`.

    `rate` is that of the arrays; for files, the rate at which to take them. A number of `folds`
    has that many made. `settings` are the command's `data.` settings, such as `clip_seconds=10`.
    """
    fold_names = None if folds is None or isinstance(folds, int | np.integer) else folds
    settings |= {"folds": folds if fold_names is None else None}
    if isinstance(source, str | os.PathLike):
        if any(
            column is not None for column in (labels, groups, fold_names, names, start, end, tags)
        ):
            raise UserError("Labels and groups go with a list of recordings, not with one path.")
        if not (path := Path(source).expanduser()).exists():
            raise UserError(f"{source} does not exist.")
        kind = Spans if "label_folder" in settings else layout_of(path)
        name = f"A {kinds.name_of(kind)} layout"
        return kinds.make(kind, settings | {"path": source, "rate": rate}, name).read(
            Store.at(None)
        )
    if labels is None:
        raise UserError("A list of recordings needs its labels: read(recordings, labels).")
    layout, origins = _listed(source, rate, settings)
    corpus = read_lists(origins, labels, groups, fold_names, names, start, end, tags or {})
    return layout.completed(corpus, Store.at(None))


def read_unlabelled(
    source: Iterable[Any] | Corpus,
    *,
    start: Iterable[float | None] | None = None,
    end: Iterable[float | None] | None = None,
    rate: int | None = None,
    **settings: Any,
) -> Corpus:
    """As `read` of a list, but with one clip for each entry, in their order."""
    if isinstance(source, str | os.PathLike):
        raise UserError(
            "The recordings must be a list, as the answer gives places in it. For a folder, use "
            f"[clip.path for clip in ascgpu.find({os.fspath(source)!r}).clips]."
        )
    if isinstance(source, Corpus):
        if start is not None or end is not None:
            raise UserError("start and end go with a list of recordings.")
        own = {field.name: getattr(source.settings, field.name) for field in fields(DataSettings)}
        given = own | settings | ({"rate": rate} if rate else {})
        return replace(source, settings=kinds.make(Lists, given, "A list of recordings"))
    layout, origins = _listed(source, rate, settings)
    return Corpus(clips_of(origins, start, end), settings=layout)


def find(places: Place | Iterable[Place], *, input: str = "audio") -> Corpus:
    """Each recording of some files, folders or tables of paths once, without labels.

    Its `failures` say why a place gave none.
    """
    paths: dict[Path, Path] = {}
    folders, notes, failures = set(), [], {}
    for given in [places] if isinstance(places, str | os.PathLike) else places:
        place = Path(given).expanduser()
        is_table = place.suffix.lower() in _TABLES and place.is_file()
        try:
            recordings, remarks = read_paths(place) if is_table else find_with_notes(place, input)
        except UserError as error:
            failures[str(place)] = str(error)
            continue
        notes += remarks
        for path in recordings:
            paths.setdefault(absolute(path), path)
        folders |= {absolute(place)} if place.is_dir() else {absolute(p).parent for p in recordings}
    depth = len(Path(os.path.commonpath(folders)).parts) if folders else 0
    clips = [Clip(path, "/".join(whole.parts[depth:])) for whole, path in paths.items()]
    return Corpus(clips, notes=tuple(notes), failures=failures)
