"""What a model's input files are."""

from dataclasses import dataclass

from ascgpu.audio.formats import SampleFormat
from ascgpu.core.errors import BadFile

SHORTEST = 0.05  # seconds in a clip, unless a feature's window is longer
_RATE_SHARE = 0.9  # admits 44.1 kHz to a 48 kHz model, but not 32 kHz to a 44.1 kHz one


@dataclass(frozen=True)
class Source:
    input: str = "audio"  # or logmel, or features
    rate: int = 44100  # samples a second for audio, else frames a second
    width: int | None = None  # values a frame, unless audio
    bandwidth: float = 1.0  # the share of the spectrum that is kept
    lowest_rate: int | None = None  # of the files that the model can take, if below `rate`

    def require_suitable(self, format: SampleFormat) -> None:
        if self.input != "audio":
            if self.width not in (None, format.channels):
                raise BadFile(
                    f"has {format.channels} values a frame; expected (frames, {self.width})"
                )
        elif format.rate < _RATE_SHARE * (self.lowest_rate or self.rate):
            raise BadFile(
                f"is sampled at {format.rate} Hz, far below the model's {self.rate} Hz; "
                f"train with data.rate={format.rate} to use it"
            )
