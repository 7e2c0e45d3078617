"""The settings that every layout of data has."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ascgpu.core.errors import UserError
from ascgpu.core.settings import FoldCount, Settings, Text, number, whole

InputKind = Literal["audio", "logmel", "features"]
UNKNOWN = "unknown"  # what `predict` calls a stretch that it gives to no class
FLAG_LABELS = "(unknown)", "(silent)", "(unfamiliar)"


@dataclass(frozen=True, kw_only=True)
class InputSettings(Settings):
    input: InputKind = "audio"  # the others are .npy files of (frames, values)
    rate: Annotated[int, whole(2000, 768_000)] | None = None  # None: chosen from the files
    frame_rate: Annotated[int, whole(1, 100_000)] = 50  # of .npy files

    def __post_init__(self) -> None:
        super().__post_init__()
        unused = "frame_rate" if self.input == "audio" else "rate"
        if getattr(self, unused) != getattr(InputSettings, unused):
            raise UserError(f"data.{unused} is ignored with data.input={self.input}. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class DataSettings(InputSettings):
    folds: FoldCount | None = None  # None: the data's own, or else 5
    pattern: Text | None = None  # for file names, with (?P<group>...) or (?P<fold>...)
    group_level: Annotated[int, whole(0, 64)] | None = None  # the folder depth of the group
    test: Text | None = None  # a separate test set: a folder, a table, or `evaluation` for TUT's
    clip_seconds: Annotated[float, number(0.1)] | None = None  # cut longer files into clips
    background: Text | None = None  # with spans: the class of all that has no label
    ignore: tuple[Text, ...] = (UNKNOWN, *FLAG_LABELS)  # spans with these labels are no class
    report_audio: bool = True  # the report plays and draws the most confident mistakes
    on_error: Literal["stop", "skip"] = "stop"
