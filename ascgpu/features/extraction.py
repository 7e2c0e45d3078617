"""All the inputs that a system wants from clips, with shared steps done once.

`analyse` takes a batch's bytes to frames. These are far smaller, so `summarise` takes those of
many batches at once, and its many small operations are spread over more clips.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from ascgpu.audio.formats import SampleFormat
from ascgpu.audio.source import SHORTEST, Source
from ascgpu.core.errors import BadFile, Silent, UserError
from ascgpu.core.frames import Frames, places_within, upload
from ascgpu.core.kinds import describe
from ascgpu.features import overlap
from ascgpu.features.augmentation import Copies, FieldLogMel
from ascgpu.features.base import BandFeature, Feature, Input, Summary
from ascgpu.features.checks import clear_unsound_
from ascgpu.features.inputs import Duration, Tiles, tile_counts
from ascgpu.features.levels import Levels
from ascgpu.features.transforms import augmentation, pcm, silence


def features_of(inputs: Iterable[Input]) -> list[Feature]:
    return [*dict.fromkeys(filter(None, (wanted.feature for wanted in inputs)))]


def shortest_clip(inputs: Iterable[Input]) -> float:
    """In seconds."""
    return max([SHORTEST, *(feature.shortest for feature in features_of(inputs))])


def require_computable(inputs: Iterable[Input], kind: str) -> None:
    for feature in features_of(inputs):
        if kind != "audio" and (feature.needs_audio or feature.channel != "mono"):
            raise UserError(
                f"{describe(feature)['kind']} of the {feature.channel} channel needs audio, but "
                f"data.input={kind}. Use mono mfcc or logmel features; inside a hierarchy, "
                "choose such a system with system@system.inner=svm."
            )


def _frames(
    features: Iterable[Feature],
    signals: dict[str, Frames],
    source: Source,
    shifts: np.ndarray | None = None,
) -> dict[Feature, Frames]:
    """`signals` has each channel's samples, or the frames of array input."""
    if source.input == "features":
        return dict.fromkeys(features, signals["mono"])
    if source.input == "logmel":
        return {feature: feature.from_logmel_batch(signals["mono"]) for feature in features}
    frames, sharing = {}, defaultdict(list)
    for feature in features:
        if isinstance(feature, BandFeature):
            sharing[feature.channel, feature.framing].append(feature)
        else:  # a plugin may change or return its samples, whose memory is used again
            samples = signals[feature.channel]
            samples = samples.with_values(samples.values.clone())
            frames[feature] = feature.compute_batch(samples, source.rate)
    for (channel, framing), group in sharing.items():
        heads = [feature.to_bands for feature in group]
        projected = overlap.project(signals[channel], source.rate, framing, heads, shifts)
        for feature, bands in zip(group, projected, strict=True):
            frames[feature] = feature.from_bands(bands)
    return frames


def _derived(inputs: Iterable[Input], frames: dict[Feature, Frames]) -> dict[Input, Frames]:
    @cache
    def copies(front_end: FieldLogMel, count: int, rate: int) -> Frames:
        return augmentation.copies(frames[front_end], front_end, count, rate)

    def derive(wanted: Input) -> Frames:
        if isinstance(wanted, Copies):
            rows = wanted.of.summarise_batch(copies(wanted.feature, wanted.count, wanted.rate))
            rows = rows.contiguous()
            return Frames.packed(rows.values, rows.lengths.reshape(-1, wanted.count).sum(1))
        if isinstance(wanted, Summary):
            return wanted.summarise_batch(frames[wanted.of])
        assert isinstance(wanted, Feature)
        return frames[wanted]

    return {wanted: derive(wanted) for wanted in inputs}


def _tile_frames(
    inputs: Sequence[Tiles], signals: dict[str, Frames], counts: np.ndarray, source: Source
) -> dict[Input, Frames]:
    """A sequence for each tile, of inputs with one length of tile. A clip has `counts` of them."""
    clips, seconds = next(iter(signals.values())), inputs[0].seconds
    owners, places = places_within(counts)
    sizes = np.minimum(max(1, int(np.ceil(seconds * source.rate))), clips.lengths[owners])
    shares = np.where(counts[owners] > 1, places / np.maximum(1, counts[owners] - 1), 0.5)
    starts = clips.starts[owners] + (shares * (clips.lengths[owners] - sizes)).astype(np.int64)
    tiles = {name: Frames(s.values, starts, sizes).contiguous() for name, s in signals.items()}
    frames = _frames(features_of(inputs), tiles, source)
    return {Tiles(feature, seconds): values for feature, values in frames.items()}


def _tiles_by_length(inputs: Iterable[Input]) -> dict[float, list[Tiles]]:
    by_length = defaultdict(list)
    for wanted in inputs:
        if isinstance(wanted, Tiles):
            by_length[wanted.seconds].append(wanted)
    return by_length


@dataclass(frozen=True)
class Extracted:
    """M clips, and what is wrong with others. Clips are known by places that the caller gives."""

    places: np.ndarray  # [M]
    seconds: np.ndarray  # [M, 2] as in `Duration`
    inputs: dict[Input, Frames]  # on the device
    failures: dict[int, BadFile]

    @staticmethod
    def joined(parts: Sequence["Extracted"]) -> "Extracted":
        failures = {place: fault for part in parts for place, fault in part.failures.items()}
        parts = [part for part in parts if len(part.places)] or parts[:1]
        return Extracted(
            np.concatenate([part.places for part in parts]),
            np.concatenate([part.seconds for part in parts]),
            {key: Frames.joined([part.inputs[key] for part in parts]) for key in parts[0].inputs},
            failures,
        )


def _sound(
    clips: Frames, format: SampleFormat, source: Source, least: float | None
) -> silence.Sound:
    """Bytes for audio, floats for arrays. Without `least` seconds to leave, nothing is cut."""
    if source.input != "audio":
        clips = clips.with_values(pcm.samples_of(clips.values, format))
    if least is None or source.input == "features":
        return silence.Sound.all_of(clips)
    if source.input == "logmel":
        return silence.of_logmels(clips)
    return silence.of_samples(clips, format, least)


@torch.no_grad()
def analyse(
    inputs: Sequence[Input],
    clips: Frames,
    places: np.ndarray,
    format: SampleFormat,
    source: Source,
    least: float | None,
    shifts: np.ndarray | None = None,
) -> Extracted:
    """The frames behind `inputs`, from clips' bytes [frames, frame_bytes] at the source's rate.

    The clips lie end to end. Digital silence is cut out, to no less than `least` seconds; with
    None it stays in. `shifts` [clips] says where each starts within the one before it, if it does.
    """
    unsound = clear_unsound_(clips, source.input) if format.encoding == "float32" else {}
    sound = _sound(clips, format, source, least)
    failures: dict[int, BadFile] = {}
    if len(sound.kept) < len(clips):
        failures = {silent: Silent() for silent in np.delete(places, sound.kept).tolist()}
    failures |= {int(places[clip]): fault for clip, fault in unsound.items()}
    kept, whole_lengths = places[sound.kept], clips.lengths[sound.kept]
    seconds = (np.stack([sound.clips.lengths, whole_lengths], 1) / source.rate).astype(np.float32)
    if not len(kept):
        return Extracted(kept, seconds, {}, failures)

    signals = {"mono": sound.clips}
    if source.input == "audio":
        signals = {}
        for channel in dict.fromkeys(feature.channel for feature in features_of(inputs)):
            signals[channel], is_absent = pcm.one_channel(sound.clips, format, channel)
            for place in kept[is_absent].tolist():
                cause = "is mono, but the side channel is needed; give stereo recordings"
                failures.setdefault(place, BadFile(cause))

    is_whole = sound.clips.lengths == whole_lengths
    if shifts is not None:
        follows = np.diff(sound.kept, prepend=-2) == 1
        shifts = shifts[sound.kept] * (follows & is_whole & np.roll(is_whole, 1))
    plain = features_of(wanted for wanted in inputs if not isinstance(wanted, Tiles))
    frames = {
        feature: silence.away_from_joins(values, sound, feature.reach)
        for feature, values in _frames(plain, signals, source, shifts).items()
    }
    results = dict[Input, Frames](frames.items())
    timed = [wanted for wanted in inputs if isinstance(wanted, Levels)]
    if timed and not is_whole.all():
        uncut = clips.select(sound.kept).contiguous()
        results = analyse(timed, uncut, kept, format, source, None).inputs | results
    else:
        results |= _derived(timed, frames)
    for length, alike in _tiles_by_length(inputs).items():
        results |= _tile_frames(alike, signals, tile_counts(seconds[:, 0], length), source)
    return Extracted(kept, seconds, results, failures)


@torch.no_grad()
def summarise(inputs: Sequence[Input], analysed: Extracted, device: torch.device) -> Extracted:
    """A sequence of each input for each usable clip."""
    places, seconds, failures = analysed.places, analysed.seconds, analysed.failures.copy()
    if not len(places):
        return analysed
    durations = Frames.packed(upload(seconds, device), np.ones(len(places)))
    results = analysed.inputs | {Duration(): durations}
    plain = [w for w in inputs if not isinstance(w, Tiles) and w not in results]
    results |= _derived(plain, {feature: results[feature] for feature in features_of(plain)})
    for length, alike in _tiles_by_length(inputs).items():
        frames = {feature: results[Tiles(feature, length)] for feature in features_of(alike)}
        owners, _ = places_within(tile_counts(seconds[:, 0], length))
        for wanted, by_tile in _derived([tiles.of for tiles in alike], frames).items():
            rows = np.bincount(owners, by_tile.lengths)
            results[Tiles(wanted, length)] = Frames.packed(by_tile.contiguous().values, rows)

    def refuse(is_bad: np.ndarray, cause: str) -> None:
        for place in places[is_bad].tolist():
            failures.setdefault(place, BadFile(cause))

    if empty := [wanted for wanted in inputs if not results[wanted].lengths.all()]:
        is_short = np.any([results[wanted].lengths == 0 for wanted in empty], 0)
        refuse(is_short, f"is too short for a frame of {describe(empty[0])['kind']}")
    if not torch.stack([results[wanted].values.sum() for wanted in inputs]).isfinite().all():
        finite = [results[wanted].means().isfinite().all(1) for wanted in inputs]
        refuse(
            ~torch.stack(finite).all(0).cpu().numpy(),
            "gives features that are not finite; its values may be far too large",
        )
    good = np.flatnonzero([place not in failures for place in places.tolist()])
    selected = {wanted: results[wanted].select(good) for wanted in inputs}
    return Extracted(places[good], seconds[good], selected, failures)
