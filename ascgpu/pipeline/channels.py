"""From the bytes of a batch, on the device, to one channel of each clip."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ascgpu.audio.formats import FULL_SCALE, SampleFormat, mix_into, to_floats
from ascgpu.core.errors import BadFile
from ascgpu.core.frames import Frames, upload
from ascgpu.features.spectrum import fused_kernels
from ascgpu.parallel import cores, each

_TYPES = {"int16": torch.int16, "int32": torch.int32, "float32": torch.float32}
_PROBES = 128  # frames of a clip that show how its channels relate
_CANCELLED = 0.25  # of the power that the mean of unrelated channels has
_LOUDEST = 32.0  # 30 dB above full scale, which leaves room for 32-bit float recorders
_LARGEST = torch.finfo(torch.float32).max


def samples_in_torch(raw: Tensor, format: SampleFormat) -> Tensor:
    """As `to_floats`, on any device. A GPU cannot read 24-bit samples as overlapping words."""
    if format.encoding == "int24":
        numbers = pad(raw.view(-1, 3), (1, 0)).view(torch.int32) >> 8
    else:
        numbers = raw.view(-1).view(_TYPES[format.encoding])
    samples = numbers.view(len(raw), format.channels).to(torch.float32, copy=True)
    return samples.mul_(1 / FULL_SCALE[format.encoding])


def samples_of(raw: Tensor, format: SampleFormat) -> Tensor:
    """Contiguous uint8 [N, frame_bytes] gives new float32 [N, channels]."""
    if raw.is_cpu and format.encoding == "int24":
        return torch.from_numpy(to_floats(raw.numpy(), format))
    return samples_in_torch(raw, format)


def mix(raw: Tensor, format: SampleFormat, weights: Sequence[float]) -> Tensor:
    """The weighted sum of the channels of uint8 [N, frame_bytes]: float32 [N], perhaps a view."""
    if format.channels == 1 and format.encoding == "float32":
        return raw.view(-1).view(torch.float32)
    if kernels := fused_kernels(raw.device):
        gains = upload(np.array(weights, np.float32), raw.device)
        return kernels.mix(raw, gains, format.encoding == "float32")
    if not raw.is_cpu or (format.channels == 1 and format.encoding != "int24"):
        samples = samples_in_torch(raw, format)
        if format.channels == 1:
            return samples[:, 0]
        return samples.mul_(upload(np.array(weights, np.float32), raw.device)).sum(1)
    # NumPy picks channels out of their frames three times as fast as torch does.
    mixed, count = raw.new_empty(len(raw), dtype=torch.float32), min(cores(), 1 + (len(raw) >> 19))
    shares = zip(*(np.array_split(part.numpy(), count) for part in (mixed, raw)), strict=True)
    each(lambda share: mix_into(share[0], share[1], format, weights), shares)
    return mixed


def _weights(channel: str, count: int) -> list[float]:
    """In a mono file, left, right and mid are all the one channel."""
    if channel == "mono":
        return [1 / count] * count
    shares = {"left": (1, 0), "right": (0, 1), "mid": (0.5, 0.5), "side": (0.5, -0.5)}[channel]
    return [*shares, *[0] * (count - 2)] if count > 1 else [1]


def one_channel(clips: Frames, format: SampleFormat, channel: str) -> tuple[Frames, np.ndarray]:
    """The bytes of clips, end to end, give their signals [L, 1]; and which clips lack the channel.

    Where the channels of a mix nearly cancel, as those of a balanced microphone or of ambisonics
    can, the first channel is used.
    """
    weights = _weights(channel, format.channels)
    signals = clips.with_values(mix(clips.values, format, weights)[:, None])
    mixed = np.count_nonzero(weights)
    if mixed == 1:
        return signals, np.full(len(clips), channel == "side")
    # The golden ratio spreads the probes so that they keep step with no tone.
    shares = np.arange(_PROBES) * (5**0.5 - 1) / 2 % 1
    rows = clips.starts[:, None] + (shares * clips.lengths[:, None]).astype(np.int64)
    probes = samples_of(clips.take(rows.ravel()), format)[:, :mixed].reshape(len(clips), -1)
    powers = [values.square().mean(1) for values in (signals.take(rows)[..., 0], probes)]
    together, apart = torch.stack(powers).cpu().numpy()
    if channel == "side":
        return signals, together < 1e-9 * apart
    if len(cancelled := np.flatnonzero(together * mixed < _CANCELLED * apart)):
        replaced = clips.select(cancelled)
        first = mix(replaced.gather(), format, _weights("left", format.channels))
        signals.values[replaced.rows(), 0] = first
    return signals, np.zeros(len(clips), bool)


def _fault(peak: float) -> BadFile:
    if not np.isfinite(peak):
        return BadFile("holds values that are not finite (NaN or infinity)")
    return BadFile(
        f"has samples up to ±{peak:.0f}, where full scale is ±1; if they are 16-bit values "
        "saved as floats, divide them by 32768"
    )


def clear_unsound_(clips: Frames, kind: str) -> dict[int, BadFile]:
    """Of float32 clips' bytes, end to end: what is wrong with any, which are then set to zero.

    Log-mels that are the log of zero in every band become silence.
    """
    values = clips.values.view(-1).view(torch.float32).view(len(clips.values), -1)
    limit = _LOUDEST if kind == "audio" else _LARGEST
    if (torch.stack(values.aminmax()).abs_() <= limit).all():
        return {}
    if kind == "logmel":
        values.masked_fill_(values.isneginf().all(1, keepdim=True), 0)
    by_row = values.abs().nan_to_num_(torch.inf, torch.inf).amax(1)
    lengths = upload(clips.lengths, values.device)
    peaks = torch.segment_reduce(by_row, "max", lengths=lengths, unsafe=True)
    is_unsound = (peaks > limit).repeat_interleave(lengths, output_size=len(values))
    values.masked_fill_(is_unsound[:, None], 0)
    return {clip: _fault(peak) for clip, peak in enumerate(peaks.tolist()) if peak > limit}
