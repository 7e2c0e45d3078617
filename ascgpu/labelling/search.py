"""`ascgpu.search`: the clips that sound most like an example, or like a description."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ascgpu.audio.formats import AUDIO_SUFFIXES
from ascgpu.core.errors import UserError
from ascgpu.core.settings import Count, checked
from ascgpu.data.corpus import Clip, Corpus
from ascgpu.features.pretrained import Choice
from ascgpu.features.text import text_vectors
from ascgpu.labelling.pool import Pool, pool_of, read_with_runtime
from ascgpu.runtime import session

_EXAMPLE = "The example"


def like_rows(pool: Pool, rows: list[int]) -> Tensor:
    """[N] each clip's mean cosine to these."""
    return pool.vectors @ pool.vectors[rows].mean(0)


def like_text(pool: Pool, text: str) -> Tensor:
    """[N] each clip's cosine to a description."""
    assert pool.pretrained and pool.directions is not None
    return pool.directions @ text_vectors([text], pool.pretrained)[0]


def best(likeness: Tensor, left_out: Iterable[int], count: int) -> list[int]:
    rows = np.argsort(-likeness.numpy(), kind="stable")
    return rows[~np.isin(rows, [*left_out])][:count].tolist()


def _is_text(example: object) -> bool:
    """A mistyped file's name is no description."""
    return (
        isinstance(example, str)
        and Path(example).suffix.lower() not in {*AUDIO_SUFFIXES, ".npy"}
        and not os.path.isfile(os.path.expanduser(example))  # noqa: PTH111, PTH113 (for any text)
    )


def _example_clip(example: Any, settings: dict[str, Any]) -> Clip:
    is_stretch = isinstance(example, tuple) and len(example) == 3
    recording, start, end = example if is_stretch else (example, None, None)
    (clip,) = read_with_runtime([recording], settings | {"start": [start], "end": [end]})[0].clips
    name = _EXAMPLE if clip.samples else f"{_EXAMPLE} {clip.name}"
    span = clip.span and replace(clip.span, place=name)
    return replace(clip, path=Path(name) if clip.samples else clip.path, name=name, span=span)


def search(
    example_or_text: Any,
    recordings: Iterable[Any] | Corpus,
    count: int = 10,
    *,
    pretrained: Choice | None = None,
    **settings: Any,
) -> list[Any]:
    """The places of the `count` recordings that are most like an example or a text, the best first.

    An example is a path or an array, or (recording, start, end). Text needs `pretrained=True`.
    The other settings, and the answer for windows, are as in `suggest`.
    """
    count, is_text = checked("count", count, Count), _is_text(example_or_text)
    if is_text and not example_or_text.strip():
        raise UserError("Give a recording or some words to search for.")
    if is_text and not pretrained:
        raise UserError(
            f"{example_or_text!r} is no file. To search by text, add pretrained=True, which "
            "downloads CLAP (about 600 MB)."
        )
    corpus, runtime = read_with_runtime(recordings, settings)
    with session.started(runtime):
        if is_text:
            pool = pool_of(corpus, pretrained)
            return pool.located(best(like_text(pool, example_or_text), [], count))
        example = _example_clip(example_or_text, {"input": corpus.settings.input} | settings)
        pool = pool_of(replace(corpus, clips=[*corpus.clips, example]), pretrained)
        if not (own := np.flatnonzero(pool.places == len(corpus)).tolist()):
            cause = next(c for name, c in pool.failures.items() if name.startswith(example.name))
            raise UserError(f"{example.name} {cause}.")
        return pool.located(best(like_rows(pool, own), own, count))
