"""Cutting digital silence out of a batch of clips, so that no frame or delta ever meets it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.audio.formats import SampleFormat
from ascgpu.core.frames import Frames, upload
from ascgpu.pipeline.channels import samples_of

# A sample is silent if a 16-bit file would round it to zero, also once the clip is turned up to
# half of full scale. So neither the bit depth nor a low gain makes silence of a sound.
LEVEL, BELOW_PEAK = 2.0**-16, 2.0**-15
GAP = 0.01  # seconds of silence that are more than a zero crossing
_PROBES_A_GAP = 4


@dataclass(frozen=True)
class Sound:
    """What is left of a batch's clips."""

    kept: np.ndarray  # [M] the clips that hold any sound
    clips: Frames  # M sequences, end to end
    join_owners: np.ndarray  # [J] of those M, where two stretches of sound now meet
    join_places: np.ndarray  # [J] from 0 to 1

    @staticmethod
    def all_of(clips: Frames) -> Sound:
        return Sound(np.arange(len(clips)), clips, np.empty(0, np.int64), np.empty(0))


def _without(clips: Frames, suspects: np.ndarray, quiet: Tensor, gap: int, least: int) -> Sound:
    """`quiet` marks rows of the suspects, end to end. Runs of `gap` go, and any at a clip's ends.

    A clip with under `least` rows left, such as a lone click, is repeated.
    """
    lengths = clips.lengths[suspects]
    ends = lengths.cumsum()
    changes = (quiet[1:] != quiet[:-1]).nonzero()[:, 0].cpu().numpy() + 1
    begins = np.union1d(changes, ends - lengths)
    is_quiet = (changes.searchsorted(begins, "right") % 2 == 0) == bool(quiet[0])
    sizes, owners = np.diff(begins, append=ends[-1]), ends.searchsorted(begins, "right")
    offsets = begins - (ends - lengths)[owners]
    is_first, is_last = offsets == 0, offsets + sizes == lengths[owners]
    stays = ~(is_quiet & (is_first | is_last | (sizes >= gap)))
    if stays.all() and lengths.min() >= least:
        return Sound.all_of(clips)

    # Runs that stay and touch form one stretch. Each other clip is a stretch too.
    opens = stays & (is_first | ~np.roll(stays, 1))
    closes = stays & (is_last | ~np.roll(stays, -1))
    others = np.setdiff1d(np.arange(len(clips)), suspects)
    owners = np.concatenate([suspects[owners[opens]], others])
    starts = clips.starts[owners] + np.concatenate([offsets[opens], np.zeros_like(others)])
    sizes = np.concatenate([(offsets + sizes)[closes] - offsets[opens], clips.lengths[others]])
    order = np.argsort(starts)
    kept, owners = np.unique(owners[order], return_inverse=True)
    starts, sizes = starts[order], sizes[order]
    left = np.bincount(owners, sizes, len(kept)).astype(np.int64)
    repeats = -(-least // left)
    reached = sizes.cumsum() - sizes - (left.cumsum() - left)[owners]
    joins = (reached > 0) & (repeats[owners] == 1)
    stretches = Frames(clips.values, starts.repeat(repeats[owners]), sizes.repeat(repeats[owners]))
    sound = Frames.packed(stretches.gather(), left * repeats)
    return Sound(kept, sound, owners[joins], reached[joins] / left[owners[joins]])


def _suspects(clips: Frames, format: SampleFormat, gap: int) -> np.ndarray:
    """The clips that may hold silence, from a look at their ends and at a few samples a gap."""
    step = max(1, gap // _PROBES_A_GAP)
    ends = clips.take(np.concatenate([clips.starts, clips.starts + clips.lengths - 1]))
    probes = samples_of(torch.cat([ends, clips.values[::step]]), format).abs_() < LEVEL
    quiet = np.logical_and.reduce([*probes.cpu().numpy().T])
    at_an_end, spread = quiet[: len(ends)].reshape(2, -1).any(0), quiet[len(ends) :]
    in_a_row = np.logical_and.reduce([np.roll(spread, n) for n in range(_PROBES_A_GAP)])
    within = clips.starts.searchsorted(step * np.flatnonzero(in_a_row), "right") - 1
    return np.union1d(np.flatnonzero(at_an_end), within)


def of_samples(clips: Frames, format: SampleFormat, shortest: float) -> Sound:
    """Of clips' bytes [frames, frame_bytes], end to end. Padding with zeros changes nothing."""
    gap, least = round(GAP * format.rate), int(np.ceil(shortest * format.rate))
    suspects = np.union1d(_suspects(clips, format, gap), np.flatnonzero(clips.lengths < least))
    if not len(suspects):
        return Sound.all_of(clips)
    some = clips.select(suspects).contiguous()
    first, *others = samples_of(some.values, format).abs_().unbind(1)
    levels = first.contiguous()
    for channel in others:
        torch.maximum(levels, channel, out=levels)
    lengths = upload(some.lengths, levels.device)
    peaks = torch.segment_reduce(levels, "max", lengths=lengths, unsafe=True)
    limits = (peaks * BELOW_PEAK).clamp_(1e-30, LEVEL)
    quiet = levels < limits.repeat_interleave(lengths, output_size=len(levels))
    return _without(clips, suspects, quiet, gap, least)


def of_logmels(clips: Frames) -> Sound:
    """Of clips' frames, end to end. Silence puts every band on the floor."""
    if not (clips.values[:, 0] == clips.values[:, -1]).any():
        return Sound.all_of(clips)
    flat = clips.values.amax(1) == clips.values.amin(1)
    return _without(clips, np.arange(len(clips)), flat, 1, 1)


def away_from_joins(frames: Frames, sound: Sound, reach: int) -> Frames:
    """The frames that touch no join; all of a clip's, if that would leave it next to none."""
    if not len(sound.join_owners):
        return frames
    frames = frames.contiguous()
    last = frames.lengths[sound.join_owners, None] - 1
    near = np.round(sound.join_places[:, None] * last).astype(int) + np.arange(-reach, reach + 1)
    stays = np.ones(len(frames.values), bool)
    stays[frames.starts[sound.join_owners, None] + near.clip(0, last)] = False
    stays |= np.repeat(np.add.reduceat(stays, frames.starts, dtype=int) <= reach, frames.lengths)
    lengths = np.add.reduceat(stays, frames.starts, dtype=int)
    return Frames.packed(frames.take(np.flatnonzero(stays)), lengths)
