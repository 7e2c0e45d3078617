"""What the page can offer from a folder: its files, their windows, or a detector's events."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ascgpu.classifier import Classifier
from ascgpu.core.errors import UserError, bad_files
from ascgpu.data.corpus import BACKGROUND, Clip, Corpus, DataSettings
from ascgpu.data.headers import opened
from ascgpu.data.spans.checks import span_name
from ascgpu.features.pretrained import Choice
from ascgpu.labelling.label_table import LabelTable, Stretch
from ascgpu.labelling.picking import overlap
from ascgpu.labelling.pool import pool_of
from ascgpu.reading import find
from ascgpu.runtime import session
from ascgpu.runtime.console import log

LONGEST = 45.0  # seconds in a clip that is labelled whole
_USUAL_WINDOW, _LONGEST_WINDOW = 5.0, 30.0
_AROUND_AN_EVENT = 0.5  # seconds that its embedding is of, at least
_UNFIT_FOR_A_CELL = re.compile(r"^\s|[\\\r\n\udc80-\udcff]")


def classes_of(model: Classifier) -> list[str]:
    """A detector's end with the label of a rejected event, whatever it calls that class itself."""
    if not model.detects_events:
        return [*model.classes]
    return [*(name for name in model.classes if name != model.background), BACKGROUND]


def _files(folder: Path) -> Corpus:
    found = find(folder.resolve())
    if found.failures:
        raise UserError("\n".join(found.failures.values()))
    for note in found.notes:
        log.info(note)
    cause = "has a name that a table cannot hold; rename it"
    unfit = {ascii(c.name): cause for c in found.clips if _UNFIT_FOR_A_CELL.search(c.name)}
    clips = [clip for clip in found.clips if ascii(clip.name) not in unfit]
    return Corpus(clips, settings=DataSettings(on_error="skip"), failures=unfit)


def _window(files: Corpus, model: Classifier | None) -> float | None:
    """None if no file is too long. Else windows are like the clips that the user has already."""
    lengths = [clip.length for clip in opened(files, session.current().store).clips]
    if max(lengths, default=0) <= LONGEST:
        return None
    usual = (model and model.clip_seconds) or float(np.median(lengths))
    return max(0.5, round(usual, 1)) if usual <= _LONGEST_WINDOW else _USUAL_WINDOW


def _events(files: Corpus, detector: Classifier) -> tuple[list[Clip], dict[str, str]]:
    """With their classes as labels. Of events with the same times, the most probable is kept."""
    log.info("Looking for events")
    survey, events = detector.survey(files), {}
    for file in survey.files:
        for event in sorted(file.events, key=lambda event: event.probability):
            name = span_name(file.name, start := round(event.start, 3), end := round(event.end, 3))
            events[name] = Clip(file.path, name, event.label, start=start, end=end)
    failures = files.failures | survey.failures
    if not events:
        raise UserError(
            "The model found no event here. Leave out --model to label windows."
            + (f" {bad_files(failures)}" if failures else "")
        )
    return [*events.values()], failures


def _widened(event: Clip) -> Clip:
    start = max(0.0, event.start - max(0.0, _AROUND_AN_EVENT - event.seconds) / 2)
    return replace(event, start=start, end=start + max(event.seconds, _AROUND_AN_EVENT))


class Offers:
    """N clips, in the order of the pool's rows. Make it within a started session."""

    def __init__(
        self,
        folder: Path,
        table: LabelTable,
        window: float | None,
        model: Classifier | None,
        pretrained: Choice | None,
    ) -> None:
        files = _files(folder)
        self.are_events = bool(model and model.detects_events)
        if model and self.are_events:
            if window:
                raise UserError("A detector's events have their own lengths: leave out --window.")
            events, failures = _events(files, model)
            heard = replace(files, clips=[*map(_widened, events)], failures=failures)
            self.pool = pool_of(heard, pretrained)
            self.clips = [events[place] for place in self.pool.places]
        else:
            settings = replace(files.settings, clip_seconds=window or _window(files, model))
            self.pool = pool_of(replace(files, settings=settings), pretrained)
            self.clips = self.pool.clips
        self.stretches = [Stretch.of(table.name_of(c.path), c.start, c.end) for c in self.clips]
        self.rows = {stretch: row for row, stretch in enumerate(self.stretches)}
        self._of_file: dict[str, list[int]] = defaultdict(list)
        for row, stretch in enumerate(self.stretches):
            self._of_file[stretch.file].append(row)
        self._shares: dict[Stretch, dict[int, float]] = {}

    def _overlapping(self, stretch: Stretch) -> dict[int, float]:
        """The rows that overlap a stretch, each with the share of their union that they do."""
        if stretch not in self._shares:
            shares = self._shares[stretch] = {}
            for row in self._of_file.get(stretch.file, ()):
                (start, end), (first, last) = stretch.times, self.stretches[row].times
                if row == self.rows.get(stretch) or stretch.end is None:
                    shares[row] = 1.0
                elif seconds := overlap((start, end), (first, last)):
                    shares[row] = seconds / (max(end, last) - min(start, first))
        return self._shares[stretch]

    def settled_by(self, labels: dict[Stretch, str]) -> tuple[set[int], dict[int, str]]:
        """The rows that need no answer, given a table's labels; and the labels of those that match.

        The table may be of other windows or another detector. A window that touches a labelled
        span would contradict it, but events of different classes do overlap.
        """
        settled, known = set(), {}
        for stretch, label in labels.items():
            for row, share in self._overlapping(stretch).items():
                is_about_it = not self.are_events or label in (self.clips[row].label, BACKGROUND)
                if share == 1 or (share >= 0.5 and is_about_it):
                    known[row] = label
                if row in known or not self.are_events:
                    settled.add(row)
        return settled, known
