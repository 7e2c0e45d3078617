"""What a feature is. Features are frozen settings: equal ones are computed and cached once."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from torch import Tensor

from ascgpu.audio.arrays import refuse_raw_bytes
from ascgpu.core.errors import UserError
from ascgpu.core.frames import Frames
from ascgpu.core.settings import INSTANCE, Settings, Share, described, number, whole
from ascgpu.features.spectrum import (
    Framing,
    Spectra,
    as_samples,
    of_equal_lengths,
    of_one_clip,
    project,
)
from ascgpu.runtime.modes import in_default_modes

Channel = Literal["mono", "left", "right", "mid", "side"]
Window = Annotated[float, number(0.004, 1)]  # seconds
Hop = Annotated[float, number(0.001, 1)]  # seconds
Bands = Annotated[int, whole(1, 512)]


@dataclass(frozen=True)
class Input(Settings):
    """Something that is computed for each clip, as a few or many rows, and cached."""

    # Part of its cache key: raise it when its values change. A test holds it to stored values.
    version: ClassVar[int] = 1
    keeps_silence: ClassVar[bool] = False  # whereas digital silence is cut from all other inputs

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
        return of_equal_lengths(self.compute_batch, samples, rate)

    def compute_batch(self, signals: Frames, rate: int) -> Frames:
        """Sequences of samples [L, 1], end to end, give sequences of frames."""
        return type(signals).of([self.compute(signal[:, 0], rate) for signal in signals])

    @in_default_modes
    def from_logmel(self, logmel: Tensor) -> Tensor:
        """[frames, bands] gives [frames, values]. Only features that can start there define it."""
        if self.needs_audio:
            raise NotImplementedError(f"{type(self).__name__} needs audio")
        return of_one_clip(self.from_logmel_batch, logmel)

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
        signals = as_samples(samples)
        if not signals.ndim or not signals.numel():
            raise UserError(f"Expected samples as [..., length], got {[*signals.shape]}.")
        return self.compute(signals, int(rate))


AnyFeature = Annotated[Feature, INSTANCE, described("a feature, such as mfcc")]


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
        (bands,) = project(signals, rate, self.framing, [self.to_bands])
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
