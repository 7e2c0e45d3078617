"""A look at every file's header before any is decoded: what is broken, and the set's rate."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ascgpu.audio.arrays import Origin, open_origin
from ascgpu.audio.formats import SampleFormat, to_floats
from ascgpu.audio.source import Source
from ascgpu.core.errors import BadFile, listing
from ascgpu.data.corpus import Clip
from ascgpu.data.settings import InputSettings

# Each resampler and converter rolls off in its own way near half the rate, which is enough to tell
# a resampled file from a native one. In a mixed set, that part is cut from every file.
_COMMON_BANDWIDTH = 0.8
# Files cannot give a class away if no class has more than the first share of them, or if the
# classes' shares are at most the second and differ by at most the third.
_FEW, _FEW_IF_EVEN, _EVEN = 0.1, 0.15, 0.05


@dataclass(frozen=True)
class Survey:
    clips: list[Clip]  # those that can be opened
    seconds: np.ndarray  # [clips] as their headers say
    source: Source
    failures: dict[str, str]
    notes: list[str]


def _few_and_spread(marked: np.ndarray, labels: np.ndarray) -> bool:
    shares = np.bincount(labels, marked) / np.bincount(labels)
    most = round(shares.max(), 9)
    return bool(most <= _FEW or (most <= _FEW_IF_EVEN and np.ptp(shares) <= _EVEN))


def _audio_source(
    clips: list[Clip], rates: np.ndarray, asked: int | None
) -> tuple[Source, list[str]]:
    """The highest rate at which bandwidth cannot stand in for the label."""
    labels = np.unique([clip.label for clip in clips], return_inverse=True)[1]
    distinct = np.unique(rates).tolist()
    rate = asked or max(r for r in distinct if _few_and_spread(rates < r, labels))
    is_alike = len(distinct) == 1 or _few_and_spread(rates != rate, labels)
    is_whole = is_alike or rate <= _COMMON_BANDWIDTH * distinct[0]
    bandwidth = 1.0 if is_whole else _COMMON_BANDWIDTH
    if asked or len(distinct) == 1:
        return Source("audio", rate, bandwidth=bandwidth), []
    note = f"Sample rates are mixed ({listing(distinct, 12)} Hz). All audio is taken at {rate} Hz"
    if rate == distinct[0]:
        lowest = [clips[index].name for index in np.flatnonzero(rates == rate)]
        note += f", so that bandwidth cannot give a label away. It was set by: {listing(lowest)}."
        return Source("audio", rate, bandwidth=bandwidth), [note]
    lower = [clips[index].name for index in np.flatnonzero(rates < rate)]
    note += f". These have less, but are too few in any class to give it away: {listing(lower)}."
    return Source("audio", rate, bandwidth=bandwidth, lowest_rate=distinct[0]), [note]


def _common_source(
    clips: list[Clip], formats: list[SampleFormat], settings: InputSettings
) -> tuple[Source, list[str]]:
    training = [index for index, clip in enumerate(clips) if not clip.held_out]
    if settings.input != "audio":
        widths = Counter(formats[index].channels for index in training).most_common(1)
        return Source(settings.input, settings.frame_rate, widths[0][0] if widths else None), []
    if not training:
        return Source(), []
    rates = np.array([formats[index].rate for index in training])
    return _audio_source([clips[index] for index in training], rates, settings.rate)


def survey(clips: list[Clip], settings: InputSettings, source: Source | None = None) -> Survey:
    """`source` is a trained model's. Without it, one is chosen that suits the training clips."""
    failures, opened, formats, seconds = {}, [], [], []
    provisional = source or Source(settings.input, settings.frame_rate)

    @lru_cache(1)  # a file's spans follow each other
    def header(origin: Origin) -> tuple[SampleFormat, int]:
        with open_origin(origin, provisional, header_only=True) as recording:
            return recording.format, recording.expected_frames

    for clip in clips:
        try:
            format, frames = header(clip.origin)
        except BadFile as error:
            failures[clip.name] = str(error)
            continue
        opened.append(clip)
        formats.append(format)
        seconds.append(frames / format.rate)
    source, notes = (source, []) if source else _common_source(opened, formats, settings)
    for clip, format in zip(opened, formats, strict=True):
        try:
            if not clip.held_out:  # a system may cope with test clips that it could not train on
                source.require_suitable(format)
        except BadFile as error:
            failures[clip.name] = str(error)
    usable = [place for place, clip in enumerate(opened) if clip.name not in failures]
    return Survey([opened[n] for n in usable], np.array(seconds)[usable], source, failures, notes)


def _is_mono(clip: Clip, source: Source) -> bool:
    """Whether it has one channel, or two that are the same sound."""
    with open_origin(clip.origin, source, header_only=True) as recording:
        if recording.format.channels < 2:
            return True
        raw, has_sound = np.empty((1 << 12, recording.format.frame_bytes), np.uint8), False
        while frames := recording.read_into(raw):
            left, right = to_floats(raw[:frames], recording.format).T[:2]
            has_sound = has_sound or left.any()
            if np.abs(left - right).max() > 2.0**-15 * min(1, 16 * np.abs(left).max()):
                return False
        return has_sound


def all_stereo(clips: Iterable[Clip], source: Source) -> bool:
    """Whether every readable file has two channels that differ somewhere."""
    if source.input != "audio":
        return False
    for clip in {clip.origin: clip for clip in clips}.values():
        try:
            if _is_mono(clip, source):
                return False
        except BadFile:
            continue  # reported when it is decoded
    return True
