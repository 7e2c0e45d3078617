"""From the bytes of a batch, on the device, to one channel of each clip."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ascgpu.audio.formats import SampleFormat
from ascgpu.core.frames import Frames, upload
from ascgpu.features.transforms.kernels import fused_kernels
from ascgpu.features.transforms.spectrum import tile_values

_TYPES = {"int16": torch.int16, "int32": torch.int32, "float32": torch.float32}
_FULL_SCALE = {"int16": 2.0**15, "int24": 2.0**31, "int32": 2.0**31, "float32": 1.0}
_PROBES = 256  # frames of a clip that show how its channels relate
_CANCELLED = 0.25  # of the power that the mean of unrelated channels has


def _int24_words(packed: Tensor) -> Tensor:
    """uint8 [3 n] gives int32 [n], with each sample in the top three bytes."""
    count = len(packed) // 3
    if not packed.is_cpu or count < 8:
        return pad(packed.view(-1, 3), (1, 0)).view(torch.int32)[:, 0]
    # A CPU reads words at any address. These overlap: each starts a byte before its sample.
    words, content = packed.new_empty(count, dtype=torch.int32), packed.numpy()
    words[0] = int.from_bytes(content[:3].tobytes(), "little", signed=True) << 8
    for phase in range(1, 5):
        target = words[phase::4]
        overlapping = torch.frombuffer(
            content, dtype=torch.int32, offset=3 * phase - 1, count=3 * len(target) - 2
        )
        target.copy_(overlapping[::3])
    return words.bitwise_and_(-256)


def _unscaled(raw: Tensor, format: SampleFormat) -> Tensor:
    packed = raw.view(-1)
    is_24 = format.encoding == "int24"
    numbers = _int24_words(packed) if is_24 else packed.view(_TYPES[format.encoding])
    return numbers.view(len(raw), format.channels)


def samples_of(raw: Tensor, format: SampleFormat) -> Tensor:
    """uint8 [N, frame_bytes] gives new float32 [N, channels]."""
    return _unscaled(raw, format) * (1 / _FULL_SCALE[format.encoding])


def mix(raw: Tensor, format: SampleFormat, weights: Sequence[float]) -> Tensor:
    """uint8 [N, frame_bytes] gives the weighted sum of the channels: float32 [N].

    The weights that are not zero must be equal in size.
    """
    if kernels := fused_kernels(raw.device):
        gains = upload(np.array(weights, np.float32), raw.device)
        return kernels.mix(raw, gains, format.encoding == "float32")
    mixed = raw.new_empty(len(raw), dtype=torch.float32)
    (first, gain), *others = [(channel, w) for channel, w in enumerate(weights) if w]
    step = tile_values(raw.device) // format.channels
    for some, target in zip(raw.split(step), mixed.split(step), strict=True):
        channels = _unscaled(some, format).float().unbind(1)
        total = channels[first]
        for channel, weight in others:
            total = torch.add(total, channels[channel], alpha=weight / gain, out=target)
        torch.mul(total, gain / _FULL_SCALE[format.encoding], out=target)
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
        signals.values[upload(replaced.rows(), first.device), 0] = first
    return signals, np.zeros(len(clips), bool)
