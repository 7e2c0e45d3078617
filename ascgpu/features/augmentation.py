"""Augmentation of log-mel frames, from generated curves; and plain sounds of no class.

Curves are in dB over the place of a band, from 0 to 1.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, places_within, upload
from ascgpu.core.settings import INSTANCE, whole
from ascgpu.features.base import Feature, Input
from ascgpu.features.logmel import FieldLogMel, floored_log, mean_power
from ascgpu.features.spectrum import project
from ascgpu.features.views import Summary

_RIPPLES = 8  # cosines in a curve
_LONGEST_COPY, _SHORTEST_COPY = 500, 10  # frames
_NOISE_FRAMES = 2048
_PLAIN_SOUNDS = 96
_FLOOR = 1e-8


@dataclass(frozen=True)
class Copies(Input):
    """A view of `count` copies of a clip, as through other microphones and in noise: a row each.

    A copy depends on nothing but its own clip, so it is cached and serves every fold.
    """

    of: Annotated[Summary, INSTANCE]
    count: Annotated[int, whole(1, 3)] = 3
    rate: int = 44100  # of the audio behind the frames, which shapes the noise in a band

    @property
    def for_training_only(self) -> bool:
        return True

    @property
    def feature(self) -> Feature:
        return self.of.feature


class _Draws:
    """Random numbers for many items at once. An item's depend on its own seed alone."""

    def __init__(self, seeds: np.ndarray) -> None:
        self._state = seeds.astype(np.uint64)

    def uniform(self, low: float = 0, high: float = 1) -> np.ndarray:
        """[items, 1], by SplitMix64."""
        self._state += np.uint64(0x9E3779B97F4A7C15)
        bits = (self._state ^ self._state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
        return low + (high - low) * ((bits ^ bits >> 31) >> 11)[:, None] * 2.0**-53

    def normal(self) -> np.ndarray:
        return np.sqrt(-2 * np.log1p(-self.uniform())) * np.cos(self.uniform(0, 2 * np.pi))

    def curve(self, places: np.ndarray, decibels: float) -> np.ndarray:
        """A smooth one for each item: [items, bands]."""
        orders = range(1, _RIPPLES + 1)
        return np.sum(
            [self.normal() * decibels / k * np.cos(np.pi * k * places) for k in orders], 0
        )


def _gains(decibels: np.ndarray, device: torch.device) -> Tensor:
    return upload((10 ** (decibels / 10)).astype(np.float32), device)


@lru_cache(16)
def _white_noise(front_end: FieldLogMel, bands: int, rate: int, device: torch.device) -> Tensor:
    """[frames, bands] of its power, with a mean of 1 in each band."""
    length = round((_NOISE_FRAMES * front_end.hop + front_end.window) * rate)
    noise = upload(np.random.default_rng(0).standard_normal((length, 1), np.float32), device)
    heads = [lambda spectra: spectra.mel(bands, "slaney", squared=True) + 1e-20]
    (power,) = project(Frames.of(noise), rate, front_end.framing, heads)
    inner = Frames.of(power.values[2:_NOISE_FRAMES])
    return inner.values / inner.means()


def _noise(draws: _Draws, lengths: np.ndarray, white: Tensor) -> Frames:
    """The power of a coloured noise of each length. Most fall with frequency, like real noise."""
    places = np.linspace(0, 1, white.shape[1])
    tilt = draws.uniform(-5, 40) * (draws.uniform() < 0.6) * np.log1p(20 * places) / 3
    colours = _gains(draws.curve(places, 4) - tilt, white.device)
    firsts = draws.uniform(0, len(white))[:, 0].astype(np.int64)
    noise = Frames.packed(
        Frames.of(white).take(Frames(white, firsts, lengths).rows() % len(white)), lengths
    )
    noise.values.mul_(noise.spread(colours))
    return noise


def _equaliser(draws: _Draws, places: np.ndarray) -> np.ndarray:
    """A microphone's response: smooth ripples, with the bass and the treble rolled off."""
    bass = draws.uniform(0, 20) * np.exp(-places / draws.uniform(0.01, 0.06))
    treble = draws.uniform(0, 150) * np.maximum(places - draws.uniform(0.55, 1), 0)
    return draws.curve(places, 8) - bass - treble


def copies(clips: Frames, front_end: FieldLogMel, count: int, rate: int) -> Frames:
    """`count` random crops of each clip's log-mels, clip by clip.

    Three are one in noise, one through an equaliser, and one with both and its top bands cut off.
    With fewer, each clip draws where in that order it starts.
    """
    device, means = clips.values.device, clips.means()
    coarse = (8 * means).round().long().cpu().numpy().astype(np.uint64)
    odd_numbers = np.random.default_rng(0).integers(2**63, size=clips.width, dtype=np.uint64) | 1
    seeds = (coarse * odd_numbers).sum(1) + clips.lengths.astype(np.uint64)
    owners, numbers = places_within(np.full(len(clips), count))
    kinds = (numbers + (count < 3) * _Draws(seeds).uniform(0, 3).astype(int)[owners, 0])[
        :, None
    ] % 3
    draws = _Draws(seeds[owners] ^ (numbers.astype(np.uint64) + 1) << 56)

    whole = clips.lengths[owners]
    lengths = np.round(whole * draws.uniform(0.6, 1)[:, 0]).astype(np.int64)
    lengths = lengths.clip(np.minimum(whole, _SHORTEST_COPY), _LONGEST_COPY)
    firsts = (draws.uniform()[:, 0] * (whole - lengths + 1)).astype(np.int64)
    crops = Frames(clips.values, clips.starts[owners] + firsts, lengths)
    # Relative to the loudest band, so that no level overflows. No view depends on the level.
    levels = clips.with_values(means.amax(1, keepdim=True)).take(owners)
    power = Frames.packed(crops.gather(), lengths)
    power.values.sub_(power.spread(levels)).clamp_(-60, 60).exp_()

    places = np.linspace(0, 1, clips.width)
    noise = _noise(draws, lengths, _white_noise(front_end, clips.width, rate, device))
    shares = _gains(np.where(kinds != 1, -draws.uniform(10, 35), -np.inf), device)
    noise.values.mul_(noise.spread(shares * mean_power(power) / mean_power(noise)))
    responses = np.where(kinds != 0, _equaliser(draws, places), 0)
    responses[(kinds == 2) & (places > draws.uniform(0.6, 0.95))] = -np.inf
    power.values.add_(noise.values).mul_(power.spread(_gains(responses, device)))
    return floored_log(power, _FLOOR)


def plain_sounds(front_end: FieldLogMel, bands: int, rate: int, device: torch.device) -> Frames:
    """The log-mels of steady noises, every fourth with a steady tone on top. Always the same."""
    draws, places = _Draws(np.arange(_PLAIN_SOUNDS) << 32), np.linspace(0, 1, bands)
    lengths = np.round(25 * 20 ** draws.uniform()[:, 0]).astype(np.int64)
    power = _noise(draws, lengths, _white_noise(front_end, bands, rate, device))
    power.values.mul_(power.spread(_gains(draws.curve(places, 4), device)))
    bands_away = 60 * np.abs(places - draws.uniform(0, 0.8))
    tones = draws.uniform(30, 100) - draws.uniform(15, 40) * bands_away
    tones[np.arange(_PLAIN_SOUNDS) % 4 > 0] = -np.inf
    power.values.add_(power.spread(_gains(tones, device) * mean_power(power)))
    return floored_log(power, _FLOOR)
