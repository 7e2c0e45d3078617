"""What every reader returns: labelled clips, with their groups and official folds."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ascgpu.audio.arrays import Origin, Samples
from ascgpu.core.errors import UserError, listing
from ascgpu.data.settings import DataSettings

MOST_CLIPS = 500_000
MOST_CLASSES = 1000
_UNSEEN = {0xA0: " ", 0x202F: " ", 0x200B: "", 0xFEFF: ""}  # no-break and zero-width spaces


@dataclass(frozen=True)
class Span:
    """What is known of a clip that is a labelled span of its file."""

    place: str  # the label file and line that state it
    fault: str | None = None  # why it cannot be used
    is_unlabelled: bool = False  # it lies between the labels, and is background
    room: tuple[float, float] = (0.0, math.inf)  # the time around it that other labels leave free
    padding: tuple[float, float] | None = None  # seconds before and after it that make it one clip
    labelled: tuple[float, float] | None = None  # once it is cut to length: the time it stands for


@dataclass(frozen=True)
class Clip:
    path: Path
    name: str  # as users know it: the path within the data set
    label: str
    group: str | None = None  # its recording or location
    trains: tuple[str, ...] | None = None  # official folds that train on it; None: all but `tests`
    tests: tuple[str, ...] = ()  # official folds that score it
    held_out: bool = False  # in the separate test set
    tags: dict[str, str] = field(default_factory=dict)  # results are also given by these
    start: float = 0.0
    end: float | None = None
    skip: tuple[tuple[float, float], ...] = ()
    samples: Samples | None = None  # in place of a file; `path` then only names it
    span: Span | None = None
    part: int = 0  # a file stays in one group, unless it is the only one and so has parts

    @property
    def origin(self) -> Origin:
        return self.samples or self.path


@dataclass(frozen=True, repr=False)
class Corpus:
    """Labelled clips, and how to read them. No audio has been decoded yet."""

    clips: list[Clip]
    grouped_by: tuple[str, ...] = ()  # where the groups came from, in words
    notes: tuple[str, ...] = ()  # what the user should know of how it was read
    settings: DataSettings = field(default_factory=DataSettings)
    failures: dict[str, str] = field(default_factory=dict)  # spans that were skipped, by place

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
    counts = Counter(clip.label for clip in clips if not clip.held_out)
    if len(counts) < 2:
        raise UserError(f"Training needs two or more classes; found {listing(counts) or 'none'}.")
    if len(counts) > MOST_CLASSES or len(clips) > MOST_CLIPS:
        raise UserError(
            f"Found {len(counts)} classes and {len(clips)} clips; the limits are "
            f"{MOST_CLASSES} and {MOST_CLIPS}. Check which column or folder level is the label."
        )
    if strangers := sorted({clip.label for clip in clips} - counts.keys()):
        raise UserError(
            f"data.test has classes that the training data lacks: {listing(strangers)}."
        )
    return tuple(sorted(counts))
