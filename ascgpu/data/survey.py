"""A look at every file before any is decoded: what is broken, and what the set has in common."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ascgpu.core.errors import BadFile, listing
from ascgpu.data.corpus import Clip
from ascgpu.data.recording import Header, opened, require_suitable
from ascgpu.data.silence import is_silent
from ascgpu.data.source import Source
from ascgpu.runtime.store import file_digest

# Each resampler and converter rolls off in its own way near half the rate, which is enough to tell
# a resampled file from a native one. In a mixed set, that part is cut from every file.
_COMMON_BANDWIDTH = 0.8


@dataclass(frozen=True)
class Survey:
    clips: list[Clip]  # the usable ones, cut if asked, with content and seconds filled in
    source: Source
    failures: dict[str, str]
    notes: list[str]


def _cut(clip: Clip, seconds: float | None) -> list[Clip]:
    """Clips of `seconds`. A remainder under half of that joins the last one."""
    count = round(clip.seconds / seconds) if seconds else 1
    if not seconds or count < 2:
        return [clip]
    edges = [index * seconds for index in range(count)] + [clip.seconds]
    return [
        replace(clip, name=f"{clip.name}#t={a:g},{b:g}", start=a, end=b, seconds=b - a)
        for a, b in pairwise(edges)
    ]


def _common_source(
    headers: list[tuple[Clip, Header]], data: dict[str, Any]
) -> tuple[Source, list[str]]:
    training = [(clip, header) for clip, header in headers if not clip.held_out]
    if data["input"] != "audio":
        widths = Counter(header.width for _, header in training).most_common(1)
        return Source(data["input"], data["frame_rate"], widths[0][0] if widths else None), []
    rates = sorted({header.rate for _, header in training}) or [44100]
    rate = data["rate"] or rates[0]
    if len(rates) == 1 or rate <= _COMMON_BANDWIDTH * rates[0]:
        return Source("audio", rate), []
    source = Source("audio", rate, bandwidth=_COMMON_BANDWIDTH)
    if data["rate"]:
        return source, []
    lowest = [clip.name for clip, header in training if header.rate == rates[0]]
    return source, [
        f"Sample rates are mixed ({listing(rates, 12)} Hz). All audio is taken at the lowest, so "
        f"that bandwidth cannot give a label away. It was set by: {listing(lowest)}."
    ]


def survey(clips: list[Clip], data: dict[str, Any], each: Callable[..., list[Any]]) -> Survey:
    """`each(work, items)` maps in parallel."""
    failures: dict[str, str] = {}
    source = Source(data["input"], data["frame_rate"])

    def look(clip: Clip) -> tuple[Clip, Header] | None:
        try:
            with opened(clip.path, source) as recording:
                header = recording.header
                return replace(clip, content=file_digest(clip.path), seconds=header.seconds), header
        except BadFile as error:
            failures[clip.name] = str(error)
            return None

    headers = [found for found in each(look, clips) if found]
    source, notes = _common_source(headers, data)
    usable = []
    for clip, header in headers:
        try:
            require_suitable(header, source)
            usable += _cut(clip, data["clip_seconds"])
        except BadFile as error:
            failures[clip.name] = str(error)
    return Survey(usable, source, failures, notes)


def all_stereo(clips: Iterable[Clip], source: Source) -> bool:
    """Whether every readable file has two channels that differ somewhere."""
    if source.input != "audio":
        return False
    step = 1 << 12
    for path in dict.fromkeys(clip.path for clip in clips):
        try:
            with opened(path, source) as recording:
                length = recording.header.length
                if recording.header.width < 2:
                    return False
                sounds = False
                for first in range(0, length, step):
                    block = recording.stretch(first, min(length, first + step))
                    sounds = sounds or not is_silent(block)
                    if not is_silent((block[:, 0] - block[:, 1]) / 2):
                        break
                else:
                    if sounds:
                        return False
        except BadFile:
            continue  # reported when it is decoded
    return True
