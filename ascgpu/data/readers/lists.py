"""Paths or arrays, with their labels, as a Python program has them."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ascgpu.audio.arrays import Origin, Samples, on_host, refuse_raw_bytes
from ascgpu.core.errors import UserError
from ascgpu.data.corpus import Clip, Corpus, absolute, clean, without_repeats
from ascgpu.data.readers.table import fold_name, span_fields


def collected(recordings: Iterable[Any]) -> list[Any]:
    """As a list. Arrays that are made one by one are copied, as they may all be one buffer."""
    refuse_raw_bytes(recordings)
    if isinstance(recordings, list | tuple) or hasattr(recordings, "shape"):
        return list(recordings)

    def kept(recording: Any) -> Any:
        if isinstance(recording, str | os.PathLike):
            return recording
        refuse_raw_bytes(recording)
        if isinstance(recording, memoryview):  # which cannot be copied as it is
            return np.array(recording)
        return copy.deepcopy(on_host(recording))

    return [*map(kept, recordings)]


def require_list(name: str, values: Any) -> None:
    """A set has no order, and a mapping or a text would give its keys or its letters."""
    if isinstance(values, str | bytes | set | frozenset | Mapping):
        given = "one text" if isinstance(values, str) else f"a {type(values).__name__}"
        raise UserError(f"{name} must be a list with an entry for each recording, not {given}.")


def origins_of(recordings: Iterable[Any], rate: int | None, kind: str) -> list[Origin]:
    """Each recording is a path, or an array at `rate`."""

    def origin(recording: Any) -> Origin:
        if isinstance(recording, str | os.PathLike):
            return Path(recording).expanduser()
        if rate is None:
            raise UserError("Arrays of samples need their rate, as in rate=44100.")
        return Samples.of(recording, rate, kind)

    return [*map(origin, collected(recordings))]


def _entries(name: str, values: Iterable[Any], count: int) -> list[Any]:
    require_list(name, values)
    entries = [v.item() if getattr(v, "ndim", None) == 0 else v for v in values]
    if len(entries) != count:
        raise UserError(f"There are {count} recordings but {len(entries)} {name}.")
    return entries


def _is_blank(entry: object) -> bool:
    is_nan = isinstance(entry, float) and math.isnan(entry)
    return entry is None or is_nan or not str(entry).strip()


def texts_of(name: str, values: Iterable[Any], count: int) -> list[str]:
    """A column of `count` labels, groups or folds, as text."""
    entries = _entries(name, values, count)
    for place, entry in enumerate(entries):
        if _is_blank(entry) or not isinstance(entry, str | int | float | os.PathLike):
            raise UserError(f"{name}[{place}] must be a text or a number; got {entry!r}.")
    return [clean(str(entry)) for entry in entries]


def labels_or_none(values: Iterable[Any], count: int) -> list[str | None]:
    """None for an entry that is None, NaN or empty, as a table's empty cells come."""
    entries = _entries("labels", values, count)
    texts = texts_of("labels", ["none" if _is_blank(e) else e for e in entries], count)
    return [None if _is_blank(e) else text for e, text in zip(entries, texts, strict=True)]


def _file_names(paths: list[Path]) -> list[str]:
    """As a folder of these files would name them."""
    paths = [*map(absolute, paths)]
    depth = len(Path(os.path.commonpath({path.parent for path in paths})).parts)
    return ["/".join(path.parts[depth:]) for path in paths]


def _spans(
    start: Iterable[Any] | None, end: Iterable[Any] | None, count: int
) -> list[dict[str, Any]]:
    """Each clip's fields. An entry without times, as None or NaN, is about its whole recording."""
    if start is None and end is None:
        return [{}] * count
    if start is None or end is None:
        raise UserError("Spans need both start and end.")
    spans: list[dict[str, Any]] = []
    for place, times in enumerate(
        zip(_entries("starts", start, count), _entries("ends", end, count), strict=True)
    ):
        first, last = ("" if time is None or time != time else str(time) for time in times)
        spans.append(span_fields(f"entry {place}", first, last))
    return spans


def clips_of(
    origins: list[Origin], start: Iterable[Any] | None, end: Iterable[Any] | None
) -> list[Clip]:
    """One for each entry. Files are named by their paths, and arrays by their places."""
    if not origins:
        raise UserError("There are no recordings in the list.")
    paths = [origin for origin in origins if isinstance(origin, Path)]
    names = _file_names(paths) if len(paths) == len(origins) else map(str, range(len(origins)))
    return [
        Clip.of(origin.absolute() if isinstance(origin, Path) else origin, name, **span)
        for origin, name, span in zip(origins, names, _spans(start, end, len(origins)), strict=True)
    ]


def read_lists(
    origins: list[Origin],
    labels: Iterable[Any],
    groups: Iterable[Any] | None,
    folds: Iterable[Any] | None,
    names: Iterable[Any] | None,
    start: Iterable[Any] | None,
    end: Iterable[Any] | None,
    tags: Mapping[str, Iterable[Any]],
) -> Corpus:
    clips, count = clips_of(origins, start, end), len(origins)
    titles = [clip.name for clip in clips] if names is None else texts_of("names", names, count)
    if names is not None and len(set(titles)) < count:
        raise UserError("Each of the names must be different.")
    if not isinstance(tags, Mapping):
        raise UserError('tags must be lists by name, as in tags={"site": [...]}.')
    by_tag = {str(tag): texts_of(f"tags[{tag!r}]", values, count) for tag, values in tags.items()}
    columns = zip(
        clips,
        titles,
        texts_of("labels", labels, count),
        [None] * count if groups is None else texts_of("groups", groups, count),
        [None] * count if folds is None else texts_of("folds", folds, count),
        strict=True,
    )
    clips = [
        replace(
            clip,
            path=Path(name) if clip.samples else clip.path,
            name=name,
            label=label,
            group=group,
            tests=(fold_name(fold),) if fold else (),
            tags={tag: values[place] for tag, values in by_tag.items()},
        )
        for place, (clip, name, label, group, fold) in enumerate(columns)
    ]
    is_named = names is not None or not any(clip.samples for clip in clips)
    return Corpus(
        without_repeats(clips) if is_named else clips, () if groups is None else ("the given list",)
    )
