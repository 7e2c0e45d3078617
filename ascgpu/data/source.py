"""What a model's input files are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    input: str = "audio"  # or logmel, or features
    rate: int = 44100  # samples a second for audio, else frames a second
    width: int | None = None  # values a frame, unless audio
    bandwidth: float = 1.0  # the share of the spectrum that is kept
