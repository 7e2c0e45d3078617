"""The score on spans: a model surveys labelled recordings that it never saw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest

import numpy as np

from ascgpu.core.errors import BadFile
from ascgpu.data.corpus import UNKNOWN, Clip, Corpus, Mark, Span
from ascgpu.data.spans.marks import File, marks_by_file
from ascgpu.evaluation.detection import Trial, detections
from ascgpu.evaluation.results import Results
from ascgpu.evaluation.runs import bounds_of, runs_of, seconds_within, union
from ascgpu.evaluation.thresholds import Thresholds
from ascgpu.prediction import Predictor
from ascgpu.report.record import Mistake, SurveyScores
from ascgpu.runtime.console import log
from ascgpu.runtime.session import stage
from ascgpu.survey.events import EventFinder
from ascgpu.systems.base import Task

_LISTED = 24  # false alarms, and as many misses


class Labels:
    """What the recordings of a task truly hold."""

    def __init__(self, corpus: Corpus, task: Task, by_detector: bool) -> None:
        self._by_detector = by_detector
        self.task, self.background = task, corpus.settings.background_class
        self.marks = marks_by_file(replace(corpus, clips=corpus.uncut))
        named = {mark.label for marks in self.marks.values() for mark in marks}
        self.classes = (*task.classes, *sorted(named - {*task.classes}))
        self._files = {
            (clip.path, clip.held_out): replace(clip, start=0.0, end=None, span=None)
            for clip in corpus.uncut
        }
        self._members: dict[File, list[int]] = {file: [] for file in self.marks}
        for index, clip in sorted(enumerate(task.clips.items), key=lambda pair: pair[1].start):
            self._members[clip.path, clip.held_out].append(index)

    def _held_out(self, tested: np.ndarray) -> Iterator[tuple[Clip, int, np.ndarray]]:
        """Each recording, its group, and the times [N, 2] from a tested clip to the next clip.

        Where all clips are tested, so are the recordings that gave none.
        """
        items, is_tested = self.task.clips.items, np.isin(np.arange(len(self.task.clips)), tested)
        for number, (key, members) in enumerate(self._members.items()):
            file, own = self._files[key], is_tested[members]
            edges = [0.0, *(items[index].start for index in members[1:]), file.length]
            if own.any():
                group = self.task.groups[members[own.argmax()]]
                yield file, group, union(np.array([*pairwise(edges)])[own])
            elif is_tested.all():
                yield file, len(items) + number, np.array([edges])

    def trials(self, model: Predictor, tested: np.ndarray, fold: int = 0) -> list[Trial]:
        """The model's runs in the recordings of these clips."""
        held_out, trials = [*self._held_out(tested)], []
        places = {name: label for label, name in enumerate(self.classes)}
        quiet = places.get(self.background, -1)
        with stage("surveying"):
            scans = [*EventFinder.of(model).scans([file for file, _, _ in held_out])]
        for (file, group, times), scan in zip(held_out, scans, strict=True):
            if isinstance(scan, BadFile):
                log.warning(f"{file.name} {scan}; it is not in the survey's score.")
                continue
            marks = self.marks[file.path, file.held_out]
            edges = np.array([mark[:2] for mark in marks]).clip(0, file.length)
            marked = runs_of([places[mark.label] for mark in marks], *edges.T)
            shared = np.concatenate([union(edges).clip(start, end) for start, end in times])
            is_own = seconds_within(times, *edges.T) >= np.diff(edges)[:, 0] / 2
            calls = np.sort(marked[is_own & (marked["label"] != quiet)], order=["label", "start"])
            runs = scan.runs[(scan.runs["label"] >= 0) & (scan.runs["label"] != quiet)]
            judged = union(shared[shared[:, 0] < shared[:, 1]])
            trials.append(
                Trial(file, fold, group, float(np.diff(times).sum()), judged, calls, runs)
            )
        return trials

    def _mistakes(self, trials: Sequence[Trial], runs: Sequence[np.ndarray]) -> list[Mistake]:
        """Of each trial's runs, those of the highest scores. The classes take turns."""
        by_class = defaultdict(list)
        for trial, some in zip(trials, runs, strict=True):
            for label, start, end, score in some.tolist():
                times = round(start, 4), round(end, 4)
                by_class[label].append(Mistake(trial.file.name, *times, self.classes[label], score))
        queues = [sorted(some, key=lambda m: -m.score) for some in by_class.values()]
        queues.sort(key=lambda queue: -queue[0].score)
        return [mistake for turn in zip_longest(*queues) for mistake in turn if mistake][:_LISTED]

    def _scores(self, trials: Sequence[Trial], thresholds: Sequence[Thresholds]) -> SurveyScores:
        """Each trial's runs become events by its own `thresholds`."""
        counts, false_alarms, misses = [], [], []
        for trial, own in zip(trials, thresholds, strict=True):
            events = trial.runs[own.passes(trial.runs)]
            counts.append(trial.counts(events, len(self.classes)))
            false = events[trial.counted(events) & ~trial.touch(events, trial.calls)]
            false["score"] = own.probabilities(false)
            missed = trial.calls[~trial.touch(trial.calls, events)]
            missed["score"] = (missed["end"] - missed["start"]) * ~trial.touch(missed, trial.runs)
            false_alarms.append(false)
            misses.append(missed)
        *by_class, overall = detections(np.array(counts), np.array([t.group for t in trials]))
        quiet = sum(t.hours * 3600 - np.diff(union(bounds_of(t.calls))).sum() for t in trials)
        return SurveyScores(
            by_detector=self._by_detector,
            recorded_seconds=sum(trial.seconds for trial in trials),
            judged_seconds=3600 * sum(trial.hours for trial in trials),
            background_seconds=max(0.0, round(float(quiet), 3)),
            overall=overall,
            classes={
                n: d for n, d in zip(self.classes, by_class, strict=True) if n != self.background
            },
            false_alarms=self._mistakes(trials, false_alarms),
            misses=self._mistakes(trials, misses),
        )

    def _thresholds(self, trials: Sequence[Trial]) -> Thresholds:
        return Thresholds.of(trials, len(self.classes), self._by_detector)

    def cross_validated(self, trials: Sequence[Trial]) -> SurveyScores | None:
        """With thresholds from the other folds. Of a single fold, each half serves the other."""
        if not trials:
            return None
        sides = np.array([trial.fold for trial in trials])
        if not sides.any():
            sides = np.unique([trial.group for trial in trials], return_inverse=True)[1] % 2
        by_side = {
            side: self._thresholds([t for t, s in zip(trials, sides, strict=True) if s != side])
            for side in {*sides.tolist()}
        }
        return self._scores(trials, [by_side[side] for side in sides.tolist()])

    def tested(self, model: Predictor, tested: np.ndarray) -> SurveyScores | None:
        """Of a finished model, with its own thresholds."""
        if not (trials := self.trials(model, tested)):
            return None
        thresholds = model.thresholds or Thresholds.usual(len(model.classes))
        return self._scores(trials, [thresholds] * len(trials))

    def calibrated[Model: Predictor](
        self, model: Model, trials: Sequence[Trial], scores: SurveyScores | None
    ) -> Model:
        """The final model, with what the folds' surveys have shown."""
        return replace(
            model,
            background=self.background,
            thresholds=self._thresholds(trials),
            held_out=scores.classes if scores and scores.tells_false_alarms else None,
        )

    def _spans(self) -> Iterator[Clip]:
        """The training recordings' marks, and as `unknown` the time between them."""
        for key, marks in self.marks.items():
            file, known = self._files[key], union(np.array([mark[:2] for mark in marks]))
            gaps = np.concatenate([[0], known.ravel(), [file.length]]).reshape(-1, 2).tolist()
            for start, end, label in sorted([*marks, *(Mark(a, b, UNKNOWN) for a, b in gaps)]):
                start, end = max(start, 0.0), min(end, file.length)
                if end - start > 1e-6 and not file.held_out:
                    yield replace(file, label=label, start=start, end=end, span=Span(""))

    def reviewed(self, results: Results) -> Results:
        """With the survey's mistakes to hear; and for a detector, with its spans to correct."""
        review = results.review
        assert review
        if results.survey:
            files = {file.name: file for file in self._files.values() if not file.held_out}
            review = review.with_survey(results.survey, files)
        if self._by_detector:
            review = review.of_spans(self._spans(), self.background)
        return replace(results, review=review)
