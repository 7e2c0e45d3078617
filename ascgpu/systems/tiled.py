"""Where classes differ in the length of their clips, training and scoring on tiles of one length.

Statistics of a short clip differ from a long one's whatever it holds, so a system would otherwise
learn the length in place of the sound.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, places_within
from ascgpu.features.base import Input
from ascgpu.features.tiles import Duration, Tiles, durations_of, tile_counts
from ascgpu.pipeline.clips import Clips
from ascgpu.systems.base import Assessment, Composite, Model, System, Task, fit

_RATIO = 1.3  # between two classes' lengths, from which it matters
_SHORTEST_TILE = 0.125


def _stands_out(lengths: np.ndarray, labels: np.ndarray) -> bool:
    """Whether some class's lengths rank higher or lower than chance explains."""
    _, places, ties = np.unique(np.log(lengths).round(1), return_inverse=True, return_counts=True)
    ranks, sizes = (ties.cumsum() - ties / 2)[places], np.bincount(labels)
    spread = ranks.std() * np.sqrt((len(labels) - sizes) / (sizes * (len(labels) - 1)))
    gaps = np.abs(np.bincount(labels, ranks) / sizes - ranks.mean())
    return bool((gaps > -NormalDist().inv_cdf(0.025 / len(sizes)) * spread + 1e-9).any())


def tile_seconds(task: Task) -> float | None:
    """The length of tile that these training clips need; None if length says nothing of a class."""
    sounding, whole = durations_of(task.clips.inputs).T
    present, labels = np.unique(task.labels, return_inverse=True)
    if len(present) < 2:
        return None

    def by_class(lengths: np.ndarray, *shares: float) -> np.ndarray:
        return np.array([np.quantile(lengths[labels == c], shares) for c in range(len(present))])

    quartiles = by_class(whole, 0.25, 0.5, 0.75)
    files_differ = (quartiles.max(0) > _RATIO * quartiles.min(0)).any()
    # Silence around a short event is common, so it counts only where a class has no long clip.
    short, usual, long = by_class(sounding, 0.25, 0.5, 0.9).T
    sounds_differ = usual.max() > _RATIO * long.min()
    if not any(
        differ and _stands_out(lengths, labels)
        for differ, lengths in ((files_differ, whole), (sounds_differ, sounding))
    ):
        return None
    seconds = short.min() if sounds_differ else quartiles[:, 0].min()
    # Rounded down to half an octave, so that the folds of a run mostly share their tiles.
    return max(_SHORTEST_TILE, float(2 ** (np.floor(2 * np.log2(seconds) + 0.1) / 2)))


def _as_clips(clips: Clips, seconds: float) -> tuple[Clips, np.ndarray]:
    """Each tile as a clip, and how many tiles each clip has."""
    counts = tile_counts(durations_of(clips.inputs)[:, 0], seconds)
    owners, places = places_within(counts)
    lengths = torch.from_numpy(durations_of(clips.inputs)[owners, :1].clip(max=seconds))
    inputs: dict[Input, Frames] = {
        Duration(): Frames.packed(lengths.repeat(1, 2), np.ones(len(owners)))
    }
    for wanted, frames in clips.inputs.items():
        if isinstance(wanted, Tiles) and wanted.seconds == seconds:
            rows = (frames.lengths // counts)[owners]
            inputs[wanted.of] = Frames(frames.values, frames.starts[owners] + places * rows, rows)
    return replace(replace(clips, inputs={}).select(owners), inputs=inputs), counts


def _means(values: Tensor, counts: np.ndarray) -> Tensor:
    return Frames.packed(values.contiguous(), counts).means()


@dataclass(frozen=True)
class TiledModel(Composite):
    """A clip scores the mean of its tiles."""

    model: Model
    seconds: float

    def assess(self, clips: Clips) -> Assessment:
        tiles, counts = _as_clips(clips, self.seconds)
        by_tile = self.model.assess(tiles)
        parts = {n: replace(p, scores=_means(p.scores, counts)) for n, p in by_tile.parts.items()}
        novelty = (
            None if by_tile.novelty is None else _means(by_tile.novelty[:, None], counts)[:, 0]
        )
        return Assessment(_means(by_tile.scores, counts), parts, novelty)

    def embed(self, clips: Clips) -> Tensor | None:
        tiles, counts = _as_clips(clips, self.seconds)
        vectors = self.model.embed(tiles)
        return None if vectors is None else _means(vectors, counts)


def tiled_inputs(system: System, seconds: float | None) -> tuple[Input, ...]:
    """What `fit_tiled` and its model need."""
    if not seconds:
        return system.inputs
    own = system.tiling_itself(seconds)
    return own.inputs if own else tuple(Tiles(wanted, seconds) for wanted in system.inputs)


def fit_tiled(system: System, task: Task, seconds: float | None) -> Model:
    """Long clips give only a few of their tiles, or their classes would outweigh the short ones."""
    if not seconds:
        return fit(system, task)
    if own := system.tiling_itself(seconds):
        return fit(own, task)
    counts = tile_counts(durations_of(task.clips.inputs)[:, 0], seconds)
    fewest = min(counts[task.labels == label].mean() for label in np.unique(task.labels))
    most = round(fewest * system.tile_surplus)

    def tiled(task: Task) -> Task:
        tiles, counts = _as_clips(task.clips, seconds)
        used = np.minimum(counts, most)
        owners, places = places_within(used)
        # Evenly spread over the clip, from a random start.
        starts = np.random.default_rng(task.seed).random(len(counts))
        places = ((places + starts[owners]) * (counts / used)[owners]).astype(np.int64)
        chosen = (counts.cumsum() - counts)[owners] + places
        return replace(task.select(owners), clips=tiles.select(chosen), shares=1 / used[owners])

    model = fit(system, task.throughout(tiled))
    return TiledModel(model, seconds, details=model.details | {"tile_seconds": seconds})
