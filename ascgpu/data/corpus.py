"""Clips, the corpus of them that every reader returns, and the settings of every layout."""

import math
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from ascgpu.audio.arrays import Origin, Samples
from ascgpu.audio.formats import Source
from ascgpu.core.errors import UserError, listing
from ascgpu.core.settings import Settings, Text, number, whole

InputKind = Literal["audio", "logmel", "features"]
UNKNOWN = "unknown"  # what `predict` calls a stretch that it gives to no class
BACKGROUND = "background"
FLAG_LABELS = "(unknown)", "(silent)", "(unfamiliar)"
MOST_CLIPS = 500_000
MOST_CLASSES = 1000
_UNSEEN = {0xA0: " ", 0x202F: " ", 0x200B: "", 0xFEFF: ""}  # no-break and zero-width spaces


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
    folds: Annotated[int, whole(1, 256)] | None = None  # None: the data's own, or 5. 1: a hold-out
    pattern: Text | None = None  # for file names, with (?P<group>...) or (?P<fold>...)
    group_level: Annotated[int, whole(0, 64)] | None = None  # the folder depth of the group
    test: Text | None = None  # a separate test set: a folder, a table, or `evaluation` for TUT's
    clip_seconds: Annotated[float, number(0.1)] | None = None  # cut longer files into clips
    # With spans. all: a labelled file's other time is background. some: it is not used.
    labelled: Literal["all", "some"] = "all"
    background: Text | None = None  # the name of that class; None: background
    ignore: tuple[Text, ...] = (UNKNOWN, *FLAG_LABELS)  # spans with these labels are no class
    report_audio: bool = True  # the report plays and draws the most confident mistakes
    on_error: Literal["stop", "skip"] = "stop"

    @property
    def background_class(self) -> str:
        return clean(self.background or BACKGROUND)


class Mark(NamedTuple):
    """A labelled time, in seconds into its recording."""

    start: float
    end: float
    label: str


@dataclass(frozen=True)
class Span:
    """What is known of a clip that is a labelled span of its file."""

    place: str  # the label file and line that state it
    fault: str | None = None  # why it cannot be used
    is_background: bool = False  # it lies between the labels, or is labelled as such time is
    room: tuple[float, float] = (0.0, math.inf)  # the time around it that other labels leave free
    padding: tuple[float, float] | None = None  # seconds before and after it that make it one clip
    labelled: tuple[float, float] | None = None  # once it is cut to length: the time it stands for
    marks: tuple[Mark, ...] = ()  # of a detector's window: all that is labelled within it


@dataclass(frozen=True, slots=True)
class Clip:
    """A recording, or its stretch from `start` to `end`. Clips of a recording may overlap."""

    path: Path
    name: str  # as users know it: the path within the data set
    label: str = ""
    group: str | None = None  # its recording or location
    trains: tuple[str, ...] | None = None  # official folds that train on it; None: all but `tests`
    tests: tuple[str, ...] = ()  # official folds that score it
    held_out: bool = False  # in the separate test set
    tags: dict[str, str] = field(default_factory=dict)  # results are also given by these
    is_picked: bool = False  # by the labelling page: no random sample, and its file is unheard
    start: float = 0.0
    end: float | None = None
    skip: tuple[tuple[float, float], ...] = ()
    samples: Samples | None = None  # in place of a file; `path` then only names it
    span: Span | None = None
    part: int = 0  # a file stays in one group, unless it is the only one and so has parts
    length: float = 0.0  # of its recording, in seconds, once that has been opened

    @property
    def origin(self) -> Origin:
        return self.samples or self.path

    @property
    def seconds(self) -> float:
        return (self.length if self.end is None else self.end) - self.start

    @property
    def marks(self) -> tuple[Mark, ...]:
        return self.span.marks if self.span else ()

    @property
    def labels(self) -> set[str]:
        return {self.label, *(mark.label for mark in self.marks)}

    @staticmethod
    def of(origin: Origin, name: str, **facts: Any) -> Clip:
        if isinstance(origin, Samples):
            return Clip(Path(name), name, samples=origin, **facts)
        return Clip(origin, name, **facts)


@dataclass(frozen=True, repr=False)
class Corpus:
    """Labelled clips, and how to read them. No audio has been decoded yet."""

    clips: list[Clip]
    grouped_by: tuple[str, ...] = ()  # where the groups came from, in words
    notes: tuple[str, ...] = ()  # what the user should know of how it was read
    settings: DataSettings = field(default_factory=DataSettings)
    failures: dict[str, str] = field(
        default_factory=dict
    )  # of files by name, and of spans by place
    remarks: dict[Path, str] = field(default_factory=dict)  # on files that are used all the same
    source: Source = field(default_factory=Source)  # chosen when the files are opened
    uncut: list[Clip] = field(default_factory=list)  # once spans are cut: the clips as they were

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted({clip.label for clip in self.clips}))

    @property
    def is_synthetic(self) -> bool:
        """Whether these are the demo's scenes, by whichever layout they were listed."""
        return all("ascgpu-demo" in clip.path.parts for clip in self.clips)

    def __repr__(self) -> str:
        return f"Corpus({len(self)} clips, {len(self.classes)} classes: {listing(self.classes)})"


def require_corpus(data: object) -> None:
    if not isinstance(data, Corpus):
        raise UserError(f"data must come from ascgpu.read(...); got a {type(data).__name__}.")
    if not all(clip.label for clip in data.clips):
        raise UserError("These recordings have no labels: list them with ascgpu.read(...).")


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links stay links)


def clean(text: str) -> str:
    """Text as typed, less the differences that cannot be seen."""
    return unicodedata.normalize("NFC", text.translate(_UNSEEN).strip())


def without_repeats(clips: Iterable[Clip]) -> list[Clip]:
    """Each file once, in the order of paths, so that the order of a list does not matter."""
    unique: dict[Path, Clip] = {}
    spans = []  # which are checked against each other later
    for clip in clips:
        if clip.span:
            spans.append(clip)
            continue
        first = unique.setdefault(clip.path, clip)
        if (first.label, first.group, first.tests) != (clip.label, clip.group, clip.tests):
            raise UserError(
                f"{clip.name} is listed twice, with different labels, groups or folds "
                f"({first.label!r}, {clip.label!r}). Keep one of the rows."
            )
    return sorted([*unique.values(), *spans], key=lambda clip: str(clip.path))


def classes_of(clips: list[Clip]) -> tuple[str, ...]:
    """The training classes, checked."""
    counts = Counter(label for clip in clips if not clip.held_out for label in clip.labels)
    if len(counts) < 2:
        hint = " Time without a label is a class, unless data.labelled=some or rows were picked."
        raise UserError(
            f"Training needs two or more classes; found {listing(counts) or 'none'}."
            + (hint if any(clip.span for clip in clips) else "")
        )
    if len(counts) > MOST_CLASSES or len(clips) > MOST_CLIPS:
        raise UserError(
            f"Found {len(counts)} classes and {len(clips)} clips; the limits are "
            f"{MOST_CLASSES} and {MOST_CLIPS}. Check which column or folder level is the label."
        )
    if strangers := sorted({label for clip in clips for label in clip.labels} - counts.keys()):
        raise UserError(
            f"data.test has classes that the training data lacks: {listing(strangers)}."
        )
    return tuple(sorted(counts))
