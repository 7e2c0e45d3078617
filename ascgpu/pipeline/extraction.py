"""All the inputs that a system wants from clips, with shared steps done once.

`analyse` takes a batch's bytes to frames. These are far smaller, so `summarise` takes those of
many batches at once, and its many small operations are spread over more clips.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from ascgpu.audio.formats import SHORTEST, SampleFormat, Source
from ascgpu.core.errors import BadFile, Silent, UserError
from ascgpu.core.frames import Frames, places_within
from ascgpu.core.plain import describe
from ascgpu.features import augmentation
from ascgpu.features.augmentation import Copies
from ascgpu.features.base import BandFeature, Feature, Input
from ascgpu.features.logmel import FieldLogMel
from ascgpu.features.tiles import Duration, Tiles, durations_of, tile_counts
from ascgpu.features.views import Summary
from ascgpu.pipeline import silence
from ascgpu.pipeline.channels import clear_unsound_, one_channel, samples_of
from ascgpu.pipeline.clips import Clips
from ascgpu.pipeline.shared_spectrum import project, shifts_of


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
        projected = project(signals[channel], source.rate, framing, heads, shifts)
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


def _sound(
    clips: Frames, format: SampleFormat, source: Source, least: float | None
) -> silence.Sound:
    """Bytes for audio, floats for arrays. Without `least` seconds to leave, nothing is cut."""
    if source.input != "audio":
        clips = clips.with_values(samples_of(clips.values, format))
    if least is None or source.input == "features":
        return silence.Sound.all_of(clips)
    if source.input == "logmel":
        return silence.of_logmels(clips)
    return silence.of_samples(clips, format, least)


@torch.no_grad()
def analyse(
    inputs: Sequence[Input],
    clips: Clips,
    raw: Frames,
    format: SampleFormat,
    source: Source,
    least: float | None,
) -> Clips:
    """With the frames behind `inputs`, from the clips' bytes [frames, frame_bytes], end to end.

    Digital silence is cut out, to no less than `least` seconds; with None it stays in. A tiled
    input has a sequence for each tile, until it is summarised.
    """
    unsound = clear_unsound_(raw, source.input) if format.encoding == "float32" else {}
    sound = _sound(raw, format, source, least)
    silent = np.delete(np.arange(len(clips)), sound.kept).tolist()
    clips = clips.failing({index: unsound.get(index) or Silent() for index in silent})
    if not len(clips):
        return clips
    # These fail only in `summarise`, where each input has a sequence for each clip.
    kept = sound.kept.tolist()
    causes = {index: unsound[clip] for index, clip in enumerate(kept) if clip in unsound}
    signals = {"mono": sound.clips}
    if source.input == "audio":
        signals = {}
        for channel in dict.fromkeys(feature.channel for feature in features_of(inputs)):
            signals[channel], is_absent = one_channel(sound.clips, format, channel)
            cause = BadFile("is mono, but the side channel is needed; give stereo recordings")
            causes = dict.fromkeys(np.flatnonzero(is_absent).tolist(), cause) | causes

    lengths = np.stack([sound.clips.lengths, raw.lengths[sound.kept]], 1)
    seconds, is_whole = (lengths / source.rate).astype(np.float32), lengths[:, 0] == lengths[:, 1]
    shifts = shifts_of(clips.items, source.rate) * (is_whole & np.roll(is_whole, 1))
    plain = features_of(wanted for wanted in inputs if not isinstance(wanted, Tiles))
    frames = {
        feature: silence.away_from_joins(values, sound, feature.reach)
        for feature, values in _frames(plain, signals, source, shifts).items()
    }
    results = dict[Input, Frames](frames.items())
    results[Duration()] = Frames.packed(torch.from_numpy(seconds), np.ones(len(seconds)))
    timed = [wanted for wanted in inputs if wanted.keeps_silence]
    if timed and not is_whole.all():
        uncut = raw.select(sound.kept).contiguous()
        results = analyse(timed, clips, uncut, format, source, None).inputs | results
    else:
        results |= _derived(timed, frames)
    for length, alike in _tiles_by_length(inputs).items():
        results |= _tile_frames(alike, signals, tile_counts(seconds[:, 0], length), source)
    failures = {int(clips.places[i]): (clips.items[i], cause) for i, cause in causes.items()}
    return replace(clips, inputs=results, failures=clips.failures | failures)


@torch.no_grad()
def summarise(inputs: Sequence[Input], analysed: Clips) -> Clips:
    """With a sequence of each of these inputs for each usable clip, and nothing else."""
    if not (len(analysed) and inputs):
        return analysed
    results = analysed.inputs.copy()
    plain = [w for w in inputs if not isinstance(w, Tiles) and w not in results]
    results |= _derived(plain, {feature: results[feature] for feature in features_of(plain)})
    for length, alike in _tiles_by_length(inputs).items():
        frames = {feature: results[Tiles(feature, length)] for feature in features_of(alike)}
        owners, _ = places_within(tile_counts(durations_of(analysed.inputs)[:, 0], length))
        for wanted, by_tile in _derived([tiles.of for tiles in alike], frames).items():
            rows = np.bincount(owners, by_tile.lengths)
            results[Tiles(wanted, length)] = Frames.packed(by_tile.contiguous().values, rows)
    clips = replace(analysed, inputs={wanted: results[wanted] for wanted in inputs})

    causes: dict[int, BadFile] = {}
    floats = [clips[w] for w in inputs if w != Duration() and clips[w].values.is_floating_point()]
    if floats and not torch.stack([frames.values.sum() for frames in floats]).isfinite().all():
        is_finite = torch.stack([frames.means().isfinite().all(1) for frames in floats]).all(0)
        cause = BadFile("gives features that are not finite; its values may be far too large")
        causes = dict.fromkeys(np.flatnonzero(~is_finite.cpu().numpy()).tolist(), cause)
    for wanted in reversed(inputs):
        for index in np.flatnonzero(clips[wanted].lengths == 0).tolist():
            causes[index] = BadFile(f"is too short for a frame of {describe(wanted)['kind']}")
    for index in np.flatnonzero(np.isin(clips.places, list(clips.failures))).tolist():
        causes[index] = clips.failures[clips.places[index]][1]
    return clips.failing(causes)
