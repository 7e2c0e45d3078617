"""Views of a clip: one vector each, from its frames, whatever its length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from ascgpu.core.settings import Positive, number, whole
from ascgpu.features import transforms
from ascgpu.features.base import Summary

if TYPE_CHECKING:
    from ascgpu.core.frames import Frames

Step = Annotated[int, whole(1, 64)]


@dataclass(frozen=True)
class Percentiles(Summary):
    """Each band's quiet, usual and loud level; or those of the slopes between bands."""

    slopes: bool = False
    levelled: bool = False  # less the mean of the middle bands, so that gain does not matter

    def summarise_batch(self, clips: Frames) -> Frames:
        return transforms.views.one_row_each(transforms.views.percentiles, clips, self)


@dataclass(frozen=True)
class Covariance(Summary):
    """The matrix logarithm of the frames' covariance, in which plain distances make sense."""

    zones: Step = 64  # more bands than this are pooled
    floor: Positive = 1e-4  # added to the variances

    def summarise_batch(self, clips: Frames) -> Frames:
        return transforms.views.one_row_each(transforms.views.log_covariance, clips, self)


@dataclass(frozen=True)
class Modulation(Summary):
    """The log modulation spectrum, over time and across bands, in five regions of the bands."""

    def summarise_batch(self, clips: Frames) -> Frames:
        return transforms.views.one_row_each(transforms.views.modulation, clips)


@dataclass(frozen=True)
class Patterns(Summary):
    """Local texture: how often each pattern of eight louder neighbours occurs, zone by zone."""

    frame_step: Step = 1
    band_step: Step = 1
    margin: Annotated[float, number(0)] = 0.05  # that a neighbour must lead by, in log power
    ternary: bool = False  # count the patterns of quieter neighbours too
    zones: Step = 8
    centred: bool = False  # take each band's mean away first, and with it the microphone
    averaged: Step = 1  # work on means of this many frames, which overlap by half

    def summarise_batch(self, clips: Frames) -> Frames:
        return transforms.views.one_row_each(transforms.views.patterns, clips, self)


@dataclass(frozen=True)
class Changes(Summary):
    """How far 15 zones of bands rise and fall, at five speeds: percentiles of their steps."""

    def summarise_batch(self, clips: Frames) -> Frames:
        return transforms.views.one_row_each(transforms.views.changes, clips)


@dataclass(frozen=True)
class Fingerprint(Summary):
    """What tells a copy of a sound. No system learns from it."""

    def summarise_batch(self, clips: Frames) -> Frames:
        return transforms.views.fingerprints(clips)
