"""All the inputs that a system wants from a batch of clips, with shared steps done once."""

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
        else:
            frames[feature] = feature.compute_batch(signals[feature.channel], source.rate)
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


def _tiled(
    inputs: Sequence[Tiles], signals: dict[str, Frames], counts: np.ndarray, source: Source
) -> dict[Input, Frames]:
    """Of inputs with one length of tile. `counts` [clips] says how many tiles each clip has."""
    clips = next(iter(signals.values()))
    wanted_size = max(1, int(np.ceil(inputs[0].seconds * source.rate)))
    owners, places = places_within(counts)
    sizes = np.minimum(wanted_size, clips.lengths[owners])
    shares = np.where(counts[owners] > 1, places / np.maximum(1, counts[owners] - 1), 0.5)
    starts = clips.starts[owners] + (shares * (clips.lengths[owners] - sizes)).astype(np.int64)
    tiles = {name: Frames(s.values, starts, sizes).contiguous() for name, s in signals.items()}
    frames = _frames(features_of(inputs), tiles, source)
    derived, results = _derived([wanted.of for wanted in inputs], frames), dict[Input, Frames]()
    for wanted in inputs:
        by_tile = derived[wanted.of].contiguous()
        results[wanted] = Frames.packed(by_tile.values, np.bincount(owners, by_tile.lengths))
    return results


@dataclass(frozen=True)
class Extracted:
    usable: np.ndarray  # [M] clips of the batch
    inputs: dict[Input, Frames]  # M sequences each, on the batch's device
    failures: dict[int, BadFile]  # the other clips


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
def extract(
    inputs: Sequence[Input],
    clips: Frames,
    format: SampleFormat,
    source: Source,
    least: float | None,
    shifts: np.ndarray | None = None,
) -> Extracted:
    """From clips' bytes [frames, frame_bytes], end to end, at the source's rate.

    Digital silence is cut out, to no less than `least` seconds; with None it stays in.
    `shifts` [clips] says where each starts within the one before it, if they overlap.
    """
    sound = _sound(clips, format, source, least)
    failures: dict[int, BadFile] = {
        silent: Silent() for silent in np.setdiff1d(np.arange(len(clips)), sound.kept).tolist()
    }
    if not len(sound.kept):
        return Extracted(sound.kept, {}, failures)

    def refuse(is_bad: np.ndarray, cause: str) -> None:
        failures.update({clip: BadFile(cause) for clip in sound.kept[is_bad].tolist()})

    signals = {"mono": sound.clips}
    if source.input == "audio":
        signals = {}
        for channel in dict.fromkeys(feature.channel for feature in features_of(inputs)):
            signals[channel], is_absent = pcm.one_channel(sound.clips, format, channel)
            refuse(is_absent, "is mono, but the side channel is needed; give stereo recordings")

    durations = np.stack([sound.clips.lengths, clips.lengths[sound.kept]], 1) / source.rate
    durations, device = durations.astype(np.float32), clips.values.device
    results: dict[Input, Frames] = {
        Duration(): Frames.packed(upload(durations, device), [1] * len(durations))
    }
    is_whole = sound.clips.lengths == clips.lengths[sound.kept]
    if shifts is not None:
        follows = np.diff(sound.kept, prepend=-2) == 1
        shifts = shifts[sound.kept] * (follows & is_whole & np.roll(is_whole, 1))
    plain = [wanted for wanted in inputs if not isinstance(wanted, Tiles | Duration)]
    frames = {
        feature: silence.away_from_joins(values, sound, feature.reach)
        for feature, values in _frames(features_of(plain), signals, source, shifts).items()
    }
    results |= _derived(plain, frames)
    if not is_whole.all() and (timed := [w for w in plain if isinstance(w, Levels)]):
        results |= extract(
            timed, clips.select(sound.kept).contiguous(), format, source, None
        ).inputs
    tiled = [wanted for wanted in inputs if isinstance(wanted, Tiles)]
    for seconds in {wanted.seconds for wanted in tiled}:
        alike = [wanted for wanted in tiled if wanted.seconds == seconds]
        results |= _tiled(alike, signals, tile_counts(durations[:, 0], seconds), source)

    if empty := [wanted for wanted in inputs if not results[wanted].lengths.all()]:
        is_short = np.any([results[wanted].lengths == 0 for wanted in empty], 0)
        refuse(is_short, f"is too short for a frame of {describe(empty[0])['kind']}")
    if not torch.stack([results[wanted].values.sum() for wanted in inputs]).isfinite().all():
        finite = [results[wanted].means().isfinite().all(1) for wanted in inputs]
        refuse(
            ~torch.stack(finite).all(0).cpu().numpy(),
            "gives features that are not finite; its values may be far too large",
        )
    good = np.flatnonzero(~np.isin(sound.kept, list(failures)))
    return Extracted(sound.kept[good], {key: results[key].select(good) for key in inputs}, failures)
