"""The way from samples to frames again, for one clip, in a form that torch can export.

Our own path works on ragged batches, with NumPy's indices, and so cannot be traced. Tests hold the
two together.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from ascgpu.audio.formats import Source
from ascgpu.core.errors import UserError
from ascgpu.core.plain import describe
from ascgpu.features import filters, spectrum, tiles
from ascgpu.features.base import Feature
from ascgpu.features.call_spectrum import RANGE, CallSpectrum, band_edges
from ascgpu.features.logmel import FieldLogMel, LogMel
from ascgpu.features.waveform import Waveform
from ascgpu.pipeline import silence
from ascgpu.runtime.devices import CPU


def _without_silence(rows: Tensor, quiet: Tensor, gap: int, least: int) -> tuple[Tensor, Tensor]:
    """As `silence._without`: the rows that stay, and the joins' places from 0 to 1.

    A clip that is quiet throughout stays as it is.
    """

    def in_the_last_gap(marks: Tensor) -> Tensor:
        sums = pad(marks.long().cumsum(0), (gap, 0))
        return sums[gap:] - sums[:-gap]

    ends_a_gap = in_the_last_gap(quiet) == gap
    in_a_gap = in_the_last_gap(ends_a_gap.flip(0)).flip(0) > 0
    heard, total = (~quiet).long().cumsum(0), (~quiet).long().sum()
    goes = quiet & (in_a_gap | (heard == 0) | (heard == total)) & (total > 0)
    begins = (~goes & (pad(goes.long(), (1, 0), value=1)[:-1] > 0)).long()
    kept = (~goes).nonzero()[:, 0]
    begins, left = begins[kept], (~goes).long().sum()
    firsts = begins.nonzero()[:, 0]  # of each stretch, among the rows that are kept

    # With too few rows left, each stretch is repeated in its place.
    repeats = (least + left - 1) // left
    places = torch.arange((left * repeats).item())
    stretches = (begins.cumsum(0) - 1)[places // repeats]
    first, stop = firsts[stretches], torch.cat([firsts, left[None]])[stretches + 1]
    rows = rows[kept[first + (places - first * repeats) % (stop - first)]]
    return rows, firsts[(firsts > 0) & (repeats == 1)].double() / left


def sound_of(clip: Tensor, source: Source, least: float) -> tuple[Tensor, Tensor, Tensor]:
    """Samples [L] or frames [T, D] give what is left of them, its joins, and whether any is."""
    if source.input == "audio":
        limit = (clip.abs().amax(0) * silence.BELOW_PEAK).clamp(1e-30, silence.LEVEL)
        quiet, gap = clip.abs() < limit, round(silence.GAP * source.rate)
        shortest = math.ceil(least * source.rate)
    else:
        quiet, gap, shortest = clip.amax(1) == clip.amin(1), 1, 1
        quiet = quiet & (source.input == "logmel")
    return *_without_silence(clip, quiet, gap, shortest), (~quiet).any()


def tiles_of(sound: Tensor, seconds: float, rate: int) -> Tensor:
    """As `extraction._tile_frames`: [L, ...] gives [tiles, size, ...]."""
    length = sound.shape[0]
    size = torch.sym_min(max(1, math.ceil(seconds * rate)), length)
    duration = (torch.full((), length, dtype=torch.float64) / rate).float()
    count = (duration / seconds - 0.25).ceil().clamp(1, tiles.MOST_TILES).long()
    places = torch.arange(count.item()).double()
    shares = torch.where(count > 1, places / (count - 1).clamp(min=1), 0.5)
    return sound[shares.mul(length - size).long()[:, None] + torch.arange(size)]


def log_mels(feature: LogMel | FieldLogMel | CallSpectrum, rate: int) -> Callable[[Tensor], Tensor]:
    """As `spectrum.map_frames` and the feature: [clips, L] gives [clips, frames, bands]."""
    length, hop = round(feature.framing.window * rate), max(1, round(feature.framing.hop * rate))
    size = 1 << (length - 1).bit_length()
    before = size // 2 - (size - length) // 2
    taper = spectrum.taper_of(feature.framing.taper, length, CPU)
    if isinstance(feature, CallSpectrum):
        floor, bank = (
            RANGE,
            torch.tensor(filters.triangle_bank(size // 2 + 1, band_edges(feature, rate))),
        )
    else:
        scale = feature.scale if isinstance(feature, LogMel) else "slaney"
        floor, bank = (
            feature.floor,
            filters.mel_bank(size // 2 + 1, feature.bands, rate, scale, CPU),
        )

    def compute(samples: Tensor) -> Tensor:
        mirrored = pad(samples, (before, length - before), "reflect")
        starts = torch.arange(samples.shape[1] // hop + 1) * hop
        frames = mirrored[:, starts[:, None] + torch.arange(length)] * taper
        spectra = torch.view_as_real(torch.fft.rfft(pad(frames, (0, size - length))))
        power = spectra.square().sum(-1)
        if isinstance(feature, LogMel):
            return ((power if feature.squared else power.sqrt()) @ bank + floor).log()
        bands = power @ bank
        return (bands + (bands.mean((1, 2), keepdim=True) * floor + 1e-30)).log()

    return compute


def front_end(feature: Feature, source: Source) -> Callable[[Tensor], Tensor]:
    """From clips of one length to their frames [clips, frames, width]."""
    is_log_mel = type(feature) in (LogMel, FieldLogMel)
    if source.input == "features" or (source.input == "logmel" and is_log_mel):
        return torch.clone
    if is_log_mel:
        assert isinstance(feature, LogMel | FieldLogMel)
        return log_mels(feature, source.rate)
    if type(feature) is Waveform:
        return lambda samples: samples[..., None]
    if source.input == "audio" and type(feature).compute_batch is Feature.compute_batch:
        return lambda samples: feature.compute(samples, source.rate)
    raise UserError(
        f"The feature {describe(feature)['kind']} cannot be exported. These can: field_logmel, "
        "logmel, waveform, your own with `compute`, and arrays with data.input=features."
    )


def away_from_joins(frames: Tensor, joins: Tensor, reach: int) -> Tensor:
    """As `silence.away_from_joins`, for [1, frames, width]."""
    count = frames.shape[1]
    near = (joins[:, None] * (count - 1)).round().long() + torch.arange(-reach, reach + 1)
    stays = torch.ones(count).scatter(0, near.flatten().clamp(0, count - 1), 0.0) > 0
    return frames.index_select(1, (stays | (stays.long().sum() <= reach)).nonzero()[:, 0])
