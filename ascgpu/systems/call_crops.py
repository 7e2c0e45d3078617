"""What a detector hears: each band against its noise floor. And the crops that train it.

Calls are rare, so a share of the crops lies on them. The rest lie on loud frames, since other
sounds, not quiet, are what a detector mistakes for its classes.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, upload
from ascgpu.systems.base import Minibatch, Task

BLOCK = 512  # frames that share a noise floor. Over more, it would not follow wind or rain
_PERCENTILE, _FLOOR_FRAMES = 0.3, 64  # the floor, among so many of them
_LOUDEST_BANDS, _ROWS_AT_ONCE = 4, 1 << 16
_ON_CALLS = 1 / 3  # of the crops
_BAND_SHIFT, _STRETCH, _CONTRAST = 4, 0.3, 0.5  # the most by which a crop is altered
_HIDDEN = 0.18  # of the bands, at most
_OVERLAID, _OTHER_FLOOR = 0.5, 0.25  # of the crops


def is_flat(levels: Tensor) -> Tensor:
    """[clips, frames, 1]: which frames are digital silence."""
    return levels.amax(2, keepdim=True) == levels.amin(2, keepdim=True)


def _floors(levels: Tensor) -> Tensor:
    """[blocks, frames, bands] gives [blocks, bands]."""
    is_silent = is_flat(levels)
    by_band = levels.masked_fill(is_silent, math.inf).transpose(1, 2).contiguous()
    if by_band.is_cpu and not torch.compiler.is_exporting():
        ordered = torch.from_numpy(np.sort(by_band.numpy()))  # ten times as fast as torch's
    else:
        ordered = by_band.sort().values
    places = ((~is_silent).sum(1, keepdim=True) * _PERCENTILE).long()
    floors = ordered.gather(2, places.expand(-1, levels.shape[2], -1))[..., 0]
    return torch.where(floors < math.inf, floors, levels[:, 0])


def noise_floors(levels: Tensor) -> Tensor:
    """[clips, frames, bands] in and out: each frame's is that of its block."""
    length, device = levels.shape[1], levels.device
    blocks: Any = torch.sym_max(1, (length + BLOCK // 2) // BLOCK)
    samples = blocks * _FLOOR_FRAMES
    spread = levels.index_select(1, torch.arange(samples, device=device) * length // samples)
    floors = _floors(spread.reshape(-1, _FLOOR_FRAMES, levels.shape[2]))
    owners = torch.arange(length, device=device) * blocks // length
    return floors.reshape(len(levels), -1, levels.shape[2]).index_select(1, owners)


def heard(above: Tensor, floors: Tensor) -> Tensor:
    """A network's input [crops, frames, bands, 2], from levels above their floors.

    The first channel shows what stands out, and the second also the steady sounds. Neither depends
    on the gain.
    """
    steady = (above + floors).sub_(floors.mean(2, keepdim=True))
    channels = above.clamp(min=-1).div_(3), steady.clamp_(min=-6).div_(4)
    if torch.compiler.is_exporting():
        return torch.stack(channels, 3)
    return torch.view_as_real(torch.complex(*channels))  # the same, five times as fast


def _targets(task: Task, lengths: np.ndarray, hop: float) -> tuple[np.ndarray, ...]:
    """For all frames, end to end: the marks [frames, classes], which are judged, and weights.

    Each class weighs the same. A window's calls are alike, so they weigh the root of their number.
    """
    places = {name: label for label, name in enumerate(task.classes)}
    spans = []
    for number, (clip, first) in enumerate(
        zip(task.clips.items, lengths.cumsum() - lengths, strict=True)
    ):
        for start, end, name in clip.marks:
            # A window's last frame may lie on its very end.
            edges = (np.array([start, end if end < clip.end else math.inf]) - clip.start) / hop
            low, high = np.ceil(edges.clip(0, lengths[number])).astype(int).tolist()
            low = min(low, lengths[number] - 1)
            spans.append((number, places[name], first + low, first + max(high, low + 1)))
    windows, labels, _, _ = np.array(spans).T
    _, pairs, counts = np.unique([windows, labels], axis=1, return_inverse=True, return_counts=True)
    shares = counts[pairs] ** -0.5
    shares *= (labels != task.background) / np.bincount(labels, shares)[labels]
    marked, weights = np.zeros((lengths.sum(), len(places)), bool), np.zeros(lengths.sum())
    for (_, label, low, high), share in zip(spans, shares.tolist(), strict=True):
        marked[low:high, label] = True
        weights[low:high] += share / (high - low)
    is_judged = marked.sum(1) > 0
    # Calls in a row get a gap of two frames, or they would be found as one.
    calls = sorted(span for span in spans if span[1] != task.background)
    for before, (window, label, low, _) in pairwise(calls):
        if before[:2] == (window, label) and low - before[3] < 2 and low - before[2] > 3:
            marked[low - 2 : low, label] = False
    if task.background is not None:  # a call within a stretch of background is a call
        marked[:, task.background] &= marked.sum(1) == 1
    return marked, is_judged, weights


def _floors_and_loudness(frames: Frames) -> tuple[Tensor, Tensor]:
    """[windows, bands], and how far each frame's loudest bands stand out: [frames]."""
    floors, loudness = [], []
    for group in frames.in_groups(_ROWS_AT_ONCE):
        times = np.arange(_FLOOR_FRAMES) * group.lengths[:, None] // _FLOOR_FRAMES
        floors.append(_floors(group.take(group.starts[:, None] + times)))
        above = group.gather() - group.spread(floors[-1])
        loudness.append(above.topk(min(_LOUDEST_BANDS, frames.width), 1).values.mean(1))
    return torch.cat(floors), torch.cat(loudness).clamp_(min=0.1)


def call_crops(task: Task, frames: Frames, hop: float, size: int, crop: int) -> Iterator[Minibatch]:
    """Augmented, and without end. Targets are [crops, frames, classes], and the mask is where
    they are known. All is drawn where the frames are, so a GPU is never waited for."""
    home = frames.values.device
    marked, is_judged, on_calls = (
        upload(part, home) for part in _targets(task, frames.lengths, hop)
    )
    floors, loudness = _floors_and_loudness(frames)
    anywhere, loud = is_judged.double(), loudness.double() ** 3 * is_judged
    on_calls = on_calls + 1e-12 * anywhere  # a fold may have no call
    bounds = torch.stack([on_calls, loud, anywhere]).cumsum(1)
    bounds /= bounds[:, -1:].clone()
    firsts, starts, lengths = upload(
        np.stack([frames.lengths.cumsum() - frames.lengths, frames.starts, frames.lengths]), home
    )
    times, bands = (torch.arange(count, device=home) for count in (crop, frames.width))
    calls = math.ceil(_ON_CALLS * size)

    def uniform(most: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=home).uniform_(-most, most)

    def chance(share: float, *shape: int) -> Tensor:
        return torch.rand(shape, device=home) < share

    while True:
        drawn = torch.searchsorted(bounds, torch.rand(3, size, dtype=bounds.dtype, device=home))
        # The second half of these crops is laid over the first.
        centres = torch.cat([drawn[0, :calls], drawn[1, calls:], drawn[2]])
        owners, count = torch.searchsorted(firsts, centres, right=True) - 1, 2 * size
        offsets = (times - crop * (0.5 + uniform(0.375, count, 1))) * (
            1 + uniform(_STRETCH, count, 1)
        )
        places = ((centres - firsts[owners])[:, None] + offsets.round().long()) % lengths[
            owners, None
        ]
        above = frames.take(starts[owners, None] + places) - floors[owners, None]
        shifts = torch.randint(-_BAND_SHIFT, _BAND_SHIFT + 1, (count, 1, 1), device=home)
        above = above.gather(2, (bands + shifts).clamp(0, frames.width - 1).expand(-1, crop, -1))
        above += above.relu() * uniform(_CONTRAST, count, 1, 1)
        rows = firsts[owners, None] + places
        targets, mask = marked[rows], is_judged[rows]

        is_overlaid = (chance(_OVERLAID, size, 1) & mask[size:])[..., None]
        above = torch.where(is_overlaid, above[:size].maximum(above[size:]), above[:size])
        targets = targets[:size] | (targets[size:] & is_overlaid)
        lowest, widths = torch.rand(2, size, 1, 1, device=home) * frames.width
        above *= (bands < lowest) | (bands >= lowest + _HIDDEN * widths)
        # With another recording's floor, the site alone cannot tell the class.
        sites = torch.where(chance(_OTHER_FLOOR, size), owners[size:].roll(1), owners[:size])
        parts = heard(above, floors[sites, None]), mask[:size], targets.float()
        yield Minibatch(*(part.to(task.device, non_blocking=True) for part in parts))
