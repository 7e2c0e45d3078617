"""Paths or arrays, with their labels, as a Python program has them."""

import copy
import math
import os
from collections.abc import Iterable, Mapping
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


def texts_of(name: str, values: Iterable[Any], count: int) -> list[str]:
    """A column of `count` labels, groups or folds, as text."""
    entries = _entries(name, values, count)
    for place, entry in enumerate(entries):
        is_blank = not str(entry).strip() or (isinstance(entry, float) and math.isnan(entry))
        if is_blank or not isinstance(entry, str | int | float | os.PathLike):
            raise UserError(f"{name}[{place}] must be a text or a number; got {entry!r}.")
    return [clean(str(entry)) for entry in entries]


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
    count = len(origins)
    if not count:
        raise UserError("There are no recordings in the list.")
    paths = [origin for origin in origins if isinstance(origin, Path)]
    if names is not None:
        titles = texts_of("names", names, count)
        if len(set(titles)) < count:
            raise UserError("Each of the names must be different.")
    else:
        titles = _file_names(paths) if len(paths) == count else [*map(str, range(count))]
    if not isinstance(tags, Mapping):
        raise UserError('tags must be lists by name, as in tags={"site": [...]}.')
    by_tag = {str(tag): texts_of(f"tags[{tag!r}]", values, count) for tag, values in tags.items()}
    columns = zip(
        origins,
        titles,
        texts_of("labels", labels, count),
        [None] * count if groups is None else texts_of("groups", groups, count),
        [None] * count if folds is None else texts_of("folds", folds, count),
        _spans(start, end, count),
        strict=True,
    )
    clips = [
        Clip.of(
            origin.absolute() if isinstance(origin, Path) else origin,
            name,
            label=label,
            group=group,
            tests=(fold_name(fold),) if fold else (),
            tags={tag: values[place] for tag, values in by_tag.items()},
            **span,
        )
        for place, (origin, name, label, group, fold, span) in enumerate(columns)
    ]
    is_named = names is not None or len(paths) == count
    return Corpus(
        without_repeats(clips) if is_named else clips, () if groups is None else ("the given list",)
    )
