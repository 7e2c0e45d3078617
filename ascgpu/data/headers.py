"""A look at every file's header before any is decoded: what is broken, and the set's rate."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ascgpu.audio.arrays import Origin, open_origin
from ascgpu.audio.formats import Source, to_floats
from ascgpu.core.errors import BadFile, listing
from ascgpu.data.corpus import Clip, Corpus, InputSettings
from ascgpu.parallel import cores, each
from ascgpu.runtime.store import Store, digest

# Each resampler and converter rolls off in its own way near half the rate, which is enough to tell
# a resampled file from a native one. In a mixed set, that part is cut from every file.
_COMMON_BANDWIDTH = 0.8
# Files cannot give a class away if no class has more than the first share of them, or if the
# classes' shares are at most the second and differ by at most the third.
_FEW, _FEW_IF_EVEN, _EVEN = 0.1, 0.15, 0.05
_VERSION = 1  # of the headers that the cache remembers


class Header(NamedTuple):
    rate: int
    channels: int
    frames: int
    is_measured: bool  # else the frames are only a compressed file's claim
    remark: str | None = None


def _header(origin: Origin, source: Source, measure: bool) -> Header | BadFile:
    try:
        with open_origin(origin, source, header_only=not measure) as recording:
            rate, channels = recording.format.rate, recording.format.channels
            if recording.is_plain or not measure:
                return Header(rate, channels, recording.expected_frames, recording.is_plain)
            return Header(rate, channels, recording.skip(1 << 62), True, recording.disagreement())
    except BadFile as error:
        return error


def _stamp(path: Path) -> str | None:
    """Any write changes a file's ctime, even one that puts its modification time back."""
    with suppress(OSError, ValueError):
        status = path.stat()
        return f"{path.name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return None


def _headers(
    measured: dict[Origin, bool], source: Source, store: Store | None
) -> dict[Origin, Header | BadFile]:
    """Starting a decoder is slow, so the cache remembers such headers, folder by folder."""
    headers: dict[Origin, Header | BadFile] = {}
    stamps: dict[str, dict[Path, str]] = defaultdict(dict)  # by the key of their folder
    for origin, measure in measured.items():
        is_slow = isinstance(origin, Path) and origin.suffix.lower() not in (".wav", ".npy")
        if isinstance(origin, Path) and is_slow and (stamp := _stamp(origin)):
            stamps[digest(_VERSION, source.input, origin.parent)][origin] = stamp
        else:
            headers[origin] = _header(origin, source, measure)
    remembered: dict[str, dict[str, list]] = {}
    for key, of_folder in stamps.items():
        entry = store and store.get("headers", key)
        remembered[key] = json.loads(entry["headers"].tobytes()) if entry else {}
        for path, stamp in of_folder.items():
            header = Header(*remembered[key][stamp]) if stamp in remembered[key] else None
            if header and (header.is_measured or not measured[path]):
                headers[path] = header
    unknown = [origin for origin in measured if origin not in headers]

    def read_share(share: int) -> dict[Origin, Header | BadFile]:
        return {path: _header(path, source, measured[path]) for path in unknown[share :: cores()]}

    for found in each(read_share, range(cores())):
        headers |= found
    for key, of_folder in stamps.items():
        news = {s: h for path, s in of_folder.items() if isinstance(h := headers[path], Header)}
        if store and any([*header] != remembered[key].get(s) for s, header in news.items()):
            content = json.dumps(remembered[key] | news).encode()
            store.put("headers", key, {"headers": np.frombuffer(content, np.uint8)})
    return headers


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
    clips: list[Clip], formats: list[Header], settings: InputSettings
) -> tuple[Source, list[str]]:
    training = [index for index, clip in enumerate(clips) if not clip.held_out]
    if settings.input != "audio":
        widths = Counter(formats[index].channels for index in training).most_common(1)
        return Source(settings.input, settings.frame_rate, widths[0][0] if widths else None), []
    if not training:
        return Source(), []
    rates = np.array([formats[index].rate for index in training])
    return _audio_source([clips[index] for index in training], rates, settings.rate)


def opened(corpus: Corpus, store: Store | None = None, source: Source | None = None) -> Corpus:
    """With its `source`, its recordings' lengths, and no clip whose file cannot be used.

    `source` is a trained model's. Without it, one is chosen that suits the training clips.
    Compressed files that are to be cut are decoded once, as their headers may be wrong.
    """
    settings, failures = corpus.settings, dict(corpus.failures)
    measured = {clip.origin: bool(clip.span or settings.clip_seconds) for clip in corpus.clips}
    headers = _headers(measured, source or Source(settings.input, settings.frame_rate), store)
    readable = []
    for clip in corpus.clips:
        if isinstance(header := headers[clip.origin], BadFile):
            failures[clip.name] = str(header)
        else:
            readable.append((clip, header))
    notes: list[str] = []
    if not source:
        source, notes = _common_source([c for c, _ in readable], [h for _, h in readable], settings)
    clips, remarks = [], {}
    for clip, header in readable:
        try:
            if not clip.held_out:  # a system may cope with test clips that it could not train on
                source.require_suitable(header.rate, header.channels)
        except BadFile as error:
            failures[clip.name] = str(error)
            continue
        clips.append(replace(clip, length=header.frames / header.rate))
        if header.remark:
            remarks[clip.path] = header.remark
    return replace(
        corpus,
        clips=clips,
        source=source,
        failures=failures,
        remarks=remarks,
        notes=(*corpus.notes, *notes),
    )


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
