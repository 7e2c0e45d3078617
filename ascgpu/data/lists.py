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
from ascgpu.data.corpus import Clip, Corpus, clean, without_repeats
from ascgpu.data.table import fold_name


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


def texts_of(name: str, values: Iterable[Any], count: int) -> list[str]:
    """A column of `count` labels, groups or folds, as text."""
    require_list(name, values)
    entries = [v.item() if getattr(v, "ndim", None) == 0 else v for v in values]
    if len(entries) != count:
        raise UserError(f"There are {count} recordings but {len(entries)} {name}.")
    for place, entry in enumerate(entries):
        is_blank = not str(entry).strip() or (isinstance(entry, float) and math.isnan(entry))
        if is_blank or not isinstance(entry, str | int | float | os.PathLike):
            raise UserError(f"{name}[{place}] must be a text or a number; got {entry!r}.")
    return [clean(str(entry)) for entry in entries]


def _file_names(paths: list[Path]) -> list[str]:
    """As a folder of these files would name them."""
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links stay links)
    base = os.path.commonpath([path.parent for path in absolute])
    return [path.relative_to(base).as_posix() for path in absolute]


def read_lists(
    origins: list[Origin],
    labels: Iterable[Any],
    groups: Iterable[Any] | None,
    folds: Iterable[Any] | None,
    names: Iterable[Any] | None,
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
    columns = zip(
        origins,
        titles,
        texts_of("labels", labels, count),
        [None] * count if groups is None else texts_of("groups", groups, count),
        [None] * count if folds is None else texts_of("folds", folds, count),
        strict=True,
    )
    clips = [
        Clip(
            origin.absolute() if isinstance(origin, Path) else Path(name),
            name,
            label,
            group,
            tests=(fold_name(fold),) if fold else (),
            samples=origin if isinstance(origin, Samples) else None,
        )
        for origin, name, label, group, fold in columns
    ]
    is_named = names is not None or len(paths) == count
    return Corpus(
        without_repeats(clips) if is_named else clips, () if groups is None else ("the given list",)
    )
