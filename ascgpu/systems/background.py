"""Views of a clip against a background GMM, which is fitted to the training clips."""

from dataclasses import dataclass, field

from ascgpu.core.settings import Count, Positive, Settings
from ascgpu.features.base import AnyFeature
from ascgpu.features.mfcc import Mfcc


@dataclass(frozen=True, kw_only=True)
class BackgroundView(Settings):
    of: AnyFeature = field(default_factory=Mfcc)
    components: Count = 64
    centred: bool = False  # take each clip's mean frame away first


@dataclass(frozen=True, kw_only=True)
class Supervector(BackgroundView):
    """How far MAP adaptation to the clip moves each component's mean."""

    relevance: Positive = 16.0


@dataclass(frozen=True, kw_only=True)
class Fisher(BackgroundView):
    """The likelihood's gradients by means and deviations, with a signed root, of unit length."""


@dataclass(frozen=True, kw_only=True)
class IVector(BackgroundView):
    """Length-normalised i-vectors; with `lda`, whitened within classes and reduced by LDA."""

    dimensions: Count = 100
    lda: bool = False
