"""What a feature is. Features are frozen settings: equal ones are computed and cached once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from ascgpu.audio.arrays import refuse_raw_bytes
from ascgpu.core.errors import UserError
from ascgpu.core.settings import INSTANCE, Settings, Share, described, number, whole
from ascgpu.features import transforms
from ascgpu.runtime.modes import in_default_modes

if TYPE_CHECKING:
    from torch import Tensor

    from ascgpu.core.frames import Frames
    from ascgpu.features.transforms.spectrum import Spectra

EPSILON = 2.0**-52  # MATLAB's eps, which the papers' programs add

Channel = Literal["mono", "left", "right", "mid", "side"]
Window = Annotated[float, number(0.004, 1)]  # seconds
Hop = Annotated[float, number(0.001, 1)]  # seconds
Bands = Annotated[int, whole(1, 512)]


@dataclass(frozen=True)
class Input(Settings):
    """Something that is computed for each clip, as a few or many rows, and cached."""

    @property
    def for_training_only(self) -> bool:
        """Whether a trained model has no use for it."""
        return False

    @property
    def feature(self) -> Feature | None:
        """The one whose frames this starts from."""
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it is a key, and never changes


@dataclass(frozen=True, kw_only=True)
class Feature(Input):
    """Frames from one channel of a recording. Define `compute`, or `compute_batch` for speed."""

    channel: Channel = "mono"
    reach: ClassVar[int] = 2  # a frame depends on this many frames' sound on either side
    copes_with_low_rates: ClassVar[bool] = False  # in an ensemble, with the top bands empty
    libraries: ClassVar[tuple[str, ...]] = ()  # optional ones, whose versions join its cache key

    @property
    def feature(self) -> Feature:
        return self

    @property
    def shortest(self) -> float:
        """The seconds of sound that it needs."""
        return 0.0

    @in_default_modes
    def compute(self, samples: Tensor, rate: int) -> Tensor:
        """[..., L] float32 samples give [..., frames, values]."""
        if type(self).compute_batch is Feature.compute_batch:
            raise NotImplementedError(f"{type(self).__name__} must define compute")
        return transforms.spectrum.of_equal_lengths(self.compute_batch, samples, rate)

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        """Sequences of samples [L, 1], end to end, give sequences of frames."""
        return type(signals).of([self.compute(signal[:, 0], rate) for signal in signals])

    @in_default_modes
    def from_logmel(self, logmel: Tensor) -> Tensor:
        """[frames, bands] gives [frames, values]. Only features that can start there define it."""
        if self.needs_audio:
            raise NotImplementedError(f"{type(self).__name__} needs audio")
        return transforms.views.of_one_clip(self.from_logmel_batch, logmel)

    def from_logmel_batch(self, logmels: Frames) -> Frames:
        return type(logmels).of([self.from_logmel(logmel) for logmel in logmels])

    @property
    def needs_audio(self) -> bool:
        kind = type(self)
        return (kind.from_logmel, kind.from_logmel_batch) == (
            Feature.from_logmel,
            Feature.from_logmel_batch,
        )

    @in_default_modes
    def __call__(self, samples: Any, rate: int) -> Tensor:
        """The frames of one signal [L], or of a batch [..., L], on the samples' device."""
        refuse_raw_bytes(samples)
        signals = transforms.spectrum.as_samples(samples)
        if not signals.ndim or not signals.numel():
            raise UserError(f"Expected samples as [..., length], got {[*signals.shape]}.")
        return self.compute(signals, int(rate))


AnyFeature = Annotated[Feature, INSTANCE, described("a feature, such as mfcc")]


@dataclass(frozen=True)
class Framing:
    """Window and hop are in seconds. Centred frames are those of `torch.stft`."""

    window: float
    hop: float
    taper: Literal["hamming", "periodic_hamming", "matlab_hann"] = "hamming"
    centred: bool = False
    preemphasis: float = 0.0


@dataclass(frozen=True, kw_only=True)
class BandFeature(Feature):
    """A feature that reduces a spectrum to bands. Those with equal framings share the spectrum."""

    @property
    def framing(self) -> Framing:
        raise NotImplementedError

    @property
    def shortest(self) -> float:
        return self.framing.window

    def to_bands(self, spectra: Spectra) -> Tensor:
        """T frames, of any clips, give [T, bands]."""
        raise NotImplementedError

    def from_bands(self, bands: Frames) -> Frames:
        """Whole clips' bands, end to end, give their frames."""
        return bands

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        (bands,) = transforms.spectrum.project(signals, rate, self.framing, [self.to_bands])
        return self.from_bands(bands)


@dataclass(frozen=True, kw_only=True)
class EmphasisedBands(BandFeature):
    """The report's framing, by which NOBTC and SCFC share one spectrum."""

    window: Window = 0.02
    hop: Hop = 0.01
    preemphasis: Share = 0.97
    bands: Bands = 60

    @property
    def framing(self) -> Framing:
        return Framing(self.window, self.hop, preemphasis=self.preemphasis)


def default_feature() -> Feature:
    from ascgpu.features.mfcc import Mfcc

    return Mfcc()


@dataclass(frozen=True)
class Summary(Input):
    """A few rows that describe a clip's frames. Only these are kept, not the frames.

    Define `summarise`, or `summarise_batch` for speed.
    """

    of: AnyFeature = field(default_factory=default_feature)

    @property
    def feature(self) -> Feature:
        return self.of

    @in_default_modes
    def summarise(self, frames: Tensor) -> Tensor:
        """[frames, V] gives [rows, values]."""
        if type(self).summarise_batch is Summary.summarise_batch:
            raise NotImplementedError(f"{type(self).__name__} must define summarise")
        return transforms.views.of_one_clip(self.summarise_batch, frames)

    def summarise_batch(self, clips: Frames) -> Frames:
        return type(clips).of([self.summarise(frames) for frames in clips])


@dataclass(frozen=True)
class Pooled(Summary):
    """One row: each value's mean, then each value's deviation."""

    def summarise_batch(self, clips: Frames) -> Frames:
        return transforms.views.one_row_each(transforms.views.pooled, clips)
