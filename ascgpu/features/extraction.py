"""All the inputs that a system wants from one recording, with shared steps done once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.errors import BadFile, UserError
from ascgpu.core.kinds import describe
from ascgpu.data.silence import is_silent
from ascgpu.data.source import Source
from ascgpu.features.base import BandFeature, Feature, Input, Summary, feature_of


def require_computable(inputs: Iterable[Input], source: Source) -> None:
    for feature in map(feature_of, inputs):
        if source.input != "audio" and (feature.needs_audio or feature.channel != "mono"):
            raise UserError(
                f"{describe(feature)['kind']} of the {feature.channel} channel needs audio, but "
                f"data.input={source.input}. Use mono mfcc or logmel features; inside a hierarchy, "
                "choose such a system with system@system.inner=svm."
            )


def _channel(samples: np.ndarray, name: str) -> np.ndarray:
    """[L, channels] gives [L]. In a mono file, left, right and mid are all the one channel."""
    left, right = samples[:, 0], samples[:, min(1, samples.shape[1] - 1)]
    if name in ("left", "right"):
        return np.ascontiguousarray(left if name == "left" else right)
    if name == "side":
        side = (left - right) / 2
        if is_silent(side) and (samples.shape[1] == 1 or not is_silent(left)):
            raise BadFile("is mono, but the side channel is needed; give stereo recordings")
        return side
    if samples.shape[1] == 1:
        return left
    everything = name == "mono" and samples.shape[1] > 2
    mix = samples.mean(1) if everything else np.multiply(total := left + right, 0.5, out=total)
    # A balanced microphone wired to two channels gives them opposite signs, and no mix at all.
    return np.ascontiguousarray(left) if is_silent(mix[:4096]) and is_silent(mix) else mix


def _from_audio(
    features: Iterable[Feature], samples: np.ndarray, rate: int, device: torch.device
) -> dict[Feature, Tensor]:
    signals: dict[str, Tensor] = {}
    frames: dict[Feature, Tensor] = {}
    sharing = defaultdict(list)
    for feature in features:
        if feature.channel not in signals:
            signals[feature.channel] = torch.from_numpy(_channel(samples, feature.channel)).to(
                device
            )
        if isinstance(feature, BandFeature):
            sharing[feature.channel, feature.spectrum].append(feature)
        else:
            frames[feature] = feature.compute(signals[feature.channel], rate)
    for (channel, spectrum), group in sharing.items():
        bands = spectrum.project(signals[channel], rate, [member.to_bands for member in group])
        frames |= {member: member.finish(own) for member, own in zip(group, bands, strict=True)}
    return frames


def _away_from(joins: np.ndarray, frames: Tensor, reach: int) -> Tensor:
    """The frames that touch no join; all of them, if that would leave next to none."""
    near = np.round(joins * (len(frames) - 1)).astype(int)[:, None] + np.arange(-reach, reach + 1)
    kept = np.setdiff1d(np.arange(len(frames)), near)
    return frames[torch.as_tensor(kept, device=frames.device)] if len(kept) > reach else frames


def extract(
    inputs: Sequence[Input],
    data: np.ndarray,
    source: Source,
    device: torch.device,
    joins: np.ndarray | None = None,
) -> list[Tensor]:
    """Each input's [rows, values], on the host, from samples [L, channels] or frames [T, V]."""
    features = dict.fromkeys(map(feature_of, inputs))
    if source.input == "audio":
        frames = _from_audio(features, data, source.rate, device)
    else:
        given = torch.from_numpy(data).to(device)
        frames = {f: f.from_logmel(given) if source.input == "logmel" else given for f in features}
    if joins is not None and len(joins):
        frames = {f: _away_from(joins, own, f.reach) for f, own in frames.items()}
    results = [
        (wanted.summarise(frames[wanted.of]) if isinstance(wanted, Summary) else frames[wanted])
        .float()
        .cpu()
        for wanted in inputs
    ]
    if not all(np.isfinite(result.numpy()).all() for result in results):
        raise BadFile("gives features that are not finite; its values may be far too large")
    return results
