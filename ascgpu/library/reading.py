"""`ascgpu.read`: labelled recordings from a folder, a table, a public set or Python's own lists."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ascgpu.core import kinds
from ascgpu.core.errors import UserError
from ascgpu.data.corpus import Corpus
from ascgpu.data.layouts import Lists, Spans, layout_of
from ascgpu.data.lists import collected, origins_of, read_lists, require_list
from ascgpu.runtime.store import Store


def read(
    source: str | os.PathLike[str] | Iterable[Any],
    labels: Iterable[Any] | None = None,
    *,
    groups: Iterable[Any] | None = None,
    folds: int | Iterable[Any] | None = None,
    names: Iterable[Any] | None = None,
    rate: int | None = None,
    **settings: Any,
) -> Corpus:
    """List labelled recordings. No audio is decoded yet.

    `source` is a folder with one subfolder a class, a table, or a DCASE, ESC-50 or UrbanSound8K
    set. Or it is a list of paths or arrays, with their `labels` and perhaps their `groups`,
    `folds` and `names`. Clips of a group stay on one side of every generated split.

    `rate` is that of the arrays; for files, the rate at which to take them. A number of `folds`
    has that many made. `settings` are the command's `data.` settings, such as `clip_seconds=10`.
    """
    fold_names = None if folds is None or isinstance(folds, int | np.integer) else folds
    settings |= {"folds": folds if fold_names is None else None}
    if isinstance(source, str | os.PathLike):
        if any(column is not None for column in (labels, groups, fold_names, names)):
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
    require_list("The recordings", source)
    recordings = collected(source)
    has_arrays = not all(isinstance(recording, str | os.PathLike) for recording in recordings)
    if settings.get("input", "audio") != "audio":
        settings |= {"frame_rate": rate} if rate else {}
    elif not has_arrays:
        settings |= {"rate": rate}
    layout: Lists = kinds.make(Lists, settings, "A list of recordings")
    origins = origins_of(
        recordings, rate if layout.input == "audio" else layout.frame_rate, layout.input
    )
    corpus = read_lists(origins, labels, groups, fold_names, names)
    return layout.completed(corpus, Store.at(None))
