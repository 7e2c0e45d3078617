"""Recordings that a survey meets twice: as a link, as a backup or in another lossless format."""

import os
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ascgpu.audio.formats import to_floats
from ascgpu.audio.recording import Recording
from ascgpu.core.errors import BadFile
from ascgpu.data.corpus import Clip

_BLOCK = 1 << 13  # frames
_ROUNDING = 1.5 / 32768  # by which two encoders of 16 bits may differ


def _blocks(path: Path) -> Iterator[np.ndarray]:
    """Each [frames, channels]."""
    with Recording(path, in_memory=False) as recording:
        raw = np.empty((_BLOCK, recording.format.frame_bytes), np.uint8)
        while frames := recording.read_into(raw):
            yield to_floats(raw[:frames], recording.format).copy()


def _are_close(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and bool(np.abs(one - other).max() <= _ROUNDING)


def _sound_the_same(one: Path, other: Path) -> bool:
    """Silence does not: two dead microphones are two recordings."""
    has_sound = False
    for ours, theirs in zip_longest(_blocks(one), _blocks(other), fillvalue=np.empty(0)):
        if not _are_close(ours, theirs):
            return False
        has_sound = has_sound or bool(np.ptp(ours) > 4 * _ROUNDING)
    return has_sound


def _copies(namesakes: list[Clip]) -> Iterator[tuple[Clip, Clip]]:
    """Recorders on one schedule make all files namesakes, so their first samples decide most."""
    start = cache(lambda path: next(_blocks(path)))
    originals: list[Clip] = []
    for clip in namesakes if len(namesakes) > 1 else ():
        try:
            first = start(clip.path)
            alike = (c for c in originals if _are_close(first, start(c.path)))
            original = next((c for c in alike if _sound_the_same(clip.path, c.path)), None)
        except BadFile, StopIteration:  # the survey names it
            continue
        if original:
            yield clip, original
        else:
            originals.append(clip)


def duplicates(recordings: list[Clip]) -> dict[str, str]:
    """By name, each recording that repeats another, and that other.

    It is a link to it, or has its samples and a name that starts with the other's.
    """
    repeats: dict[str, str] = {}
    real: dict[str, str] = {}
    namesakes: dict[str, list[Clip]] = {}
    for clip in sorted(recordings, key=lambda c: (os.path.islink(c.path), len(c.name))):  # noqa: PTH114
        if os.path.isfile(clip.path):  # noqa: PTH113 (these raise nothing)
            if (first := real.setdefault(os.path.realpath(clip.path), clip.name)) != clip.name:
                repeats[clip.name] = first
            else:
                namesakes.setdefault(clip.path.stem.casefold(), []).append(clip)
    families: dict[str, list[Clip]] = {}
    for stem in sorted(namesakes):
        latest = next(reversed(families), stem)
        is_variant = stem.startswith(latest) and not stem[len(latest) :][:1].isdigit()
        families.setdefault(latest if is_variant else stem, []).extend(namesakes[stem])
    for family in families.values():
        repeats |= {copy.name: original.name for copy, original in _copies(family)}
    return repeats
