"""Surveying many recordings: their events, and the report and the label files made of them."""

import ctypes
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ascgpu.audio.recording import Recording
from ascgpu.core import files
from ascgpu.core.errors import BadFile, UserError, listing
from ascgpu.core.plain import describe
from ascgpu.data.corpus import Clip
from ascgpu.data.spans import label_files
from ascgpu.evaluation.thresholds import USUAL
from ascgpu.prediction import Predictor, warn_of
from ascgpu.reading import Place
from ascgpu.report import text
from ascgpu.report.record import Record, read_record
from ascgpu.runtime.console import log, progress_bar
from ascgpu.runtime.store import Store, code_digest, digest, plugin_digest
from ascgpu.survey.clock import clock_time, zone_named
from ascgpu.survey.duplicates import duplicates
from ascgpu.survey.events import EventFinder
from ascgpu.survey.page import EVENT_COLUMNS, EVENTS, Context, headline, overview, report
from ascgpu.survey.saving import renew
from ascgpu.survey.totals import Event, SurveyedFile, Totals

_SECTION = "features"  # of the cache
_MOST_WORKERS = 4  # beyond this they queue for the interpreter lock
_Found = tuple[list[Event], float, str | None]  # a file's events, seconds, and remark on damage


class _Finished:
    """The events of finished files, in the cache, so that a killed survey carries on."""

    def __init__(self, finder: EventFinder) -> None:
        runtime = finder.classifier.runtime
        self.store = Store.at(runtime.cache_dir, runtime.cache_gb)
        plugins = plugin_digest(finder.classifier)
        self._settings = plugins and digest(describe(finder), plugins, code_digest("."))

    def key(self, path: Path) -> str | None:
        """Any write changes a file's ctime, even one that puts its modification time back."""
        try:
            status = path.stat()
        except OSError, ValueError:
            return None
        facts = path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return self._settings and digest(self._settings, *facts)

    def get(self, key: str | None) -> _Found | None:
        if not (entry := key and self.store.get(_SECTION, key)):
            return None
        rows, seconds, remark = json.loads(entry["events"].tobytes())
        return [Event(*row) for row in rows], seconds, remark

    def put(self, key: str, found: _Found) -> None:
        content = json.dumps(found, default=astuple).encode()
        self.store.put(_SECTION, key, {"events": np.frombuffer(content, np.uint8)})


def _survey_each(
    finder: EventFinder, recordings: list[Clip], workers: int
) -> Iterator[tuple[Path, SurveyedFile | BadFile]]:
    """Each recording in turn, as soon as it is done."""
    finished = _Finished(finder)
    clips = {clip.path: clip for clip in recordings}
    keys = {path: finished.key(path) for path in clips}
    kept = {path: found for path, key in keys.items() if (found := finished.get(key))}
    if kept:
        log.info(f"{len(kept)} of {len(keys)} file(s) were finished earlier.")
    with progress_bar(len(keys), "Surveying") as progress:

        def show(seconds: float) -> None:
            progress.set_postfix_str(
                f"{seconds / 60:.0f} min into this file" * (seconds > 600), False
            )
            progress.update(0)

        progress.miniters = 0  # a long file moves nothing but the minutes
        remarks: dict[Path, str] = {}
        rest = [clips[path] for path in keys if path not in kept]
        outcomes = finder.scans(rest, workers, show, remarks)

        def finish(path: Path) -> _Found:
            if isinstance(scan := next(outcomes), BadFile):
                raise scan
            found = finder.events(scan.runs), round(scan.seconds, 3), remarks.get(path)
            if (key := keys[path]) and finished.key(path) == key:  # else it is being recorded
                finished.put(key, found)
            return found

        for path in keys:
            progress.update()
            try:
                events, seconds, damage = kept.get(path) or finish(path)
            except BadFile as error:
                yield path, error
                continue
            began, doubt = clock_time(path.absolute())
            warn_of({path: damage} if damage else {})
            if doubt:
                log.warning(f"{path} {doubt}.")
            said = tuple(filter(None, (damage, doubt)))
            name = clips[path].name
            yield path, SurveyedFile(path.absolute(), name, began, events, said, seconds)
    finished.store.trim()


def labels_text(file: SurveyedFile, format: str, rate: int) -> str:
    """`rate` is the model's. Raven refuses a frequency that the file cannot hold."""
    if format == "audacity":
        return "".join(label_files.audacity_line(e.start, e.end, e.label) for e in file.events)
    spans = [(event.start, event.end, event.label, event.probability) for event in file.events]
    with suppress(BadFile), Recording(file.path, in_memory=False) as recording:
        rate = min(rate, recording.format.rate)
    return label_files.raven_table(spans, file.path.name, rate)


def _model_in_words(classifier: Predictor, run: Path | None) -> str:
    """A model's file holds no score, but its run's folder does."""
    record: Record | None = classifier.results
    if run and not record and (run.is_dir() or run.name == "model.safetensors"):
        with suppress(UserError, OSError):
            record = read_record(run if run.is_dir() else run.parent)
    model = f"The model is {classifier.title}" + (f", from {run}." if run else ".")
    if not (record and record.clips) or classifier.held_out:
        return model
    return (
        f"{model} In cross-validation, its accuracy on {record.clips} clips was "
        f"{record.accuracy:.1f}% (95% interval {text.span(record.intervals.bootstrap)})."
    )


def _method_in_words(finder: EventFinder) -> str:
    classifier, windows, least = finder.classifier, finder.windows, finder.min_probability
    limit = "its class's threshold" if classifier.thresholds else f"a probability of {USUAL:g}"
    limit = limit if least is None else f"a probability of {least:g}"
    if classifier.detects_events:
        return f"Events of different classes may overlap. Each has passed {limit}."
    return (
        f"Its windows of {windows.window:g} s are {windows.hop:g} s apart. A stretch that is "
        f"silent, unfamiliar to the model, or under {limit} is {classifier.unknown}."
    )


@dataclass(frozen=True, repr=False)
class FieldSurvey(Totals):
    """Prints as a table of the classes' totals."""

    failures: dict[str, str]  # what is wrong with each recording that is not among `files`
    duplicates: dict[str, str]  # each recording that was left out, and the one that it repeats
    finder: EventFinder

    def __repr__(self) -> str:
        return f"FieldSurvey({headline(self)}; {len(self.failures)} failed)"

    def __str__(self) -> str:
        return overview(self) + f"; {len(self.failures)} failed" * bool(self.failures)

    def in_timezone(self, name: str) -> FieldSurvey:
        """With days and hours in this zone, such as `Europe/Paris` or `UTC+2`."""
        return replace(self, timezone=zone_named(name))

    def _events_text(self) -> str:
        rows = [(str(f.path), *astuple(e)) for f in self.files for e in f.events]
        return "".join(map(files.csv_line, [EVENT_COLUMNS, *rows]))

    def save_events(self, folder: Place, overwrite: bool = False) -> None:
        """Write events.csv, which `data=table` can train on."""
        renew(Path(folder).expanduser(), {EVENTS: self._events_text()}, overwrite)

    def save_labels(self, folder: Place, format: str = "audacity", overwrite: bool = False) -> None:
        """Write an `audacity` or `raven` file for each recording, in folders that mirror theirs.

        Files that a person changed are left alone, and named in an error after the rest.
        """
        if format not in label_files.SUFFIXES:
            raise UserError(f"format must be audacity or raven; got {format!r}.")
        stems = {file.name: str(Path(file.name).with_suffix("")) for file in self.files}
        uses, texts = Counter(stem.casefold() for stem in stems.values()), {}
        for file in self.files:  # a.wav beside a.flac gets a.wav.txt
            stem = stems[file.name] if uses[stems[file.name].casefold()] == 1 else file.name
            name = stem + label_files.SUFFIXES[format]
            texts[name] = labels_text(file, format, self.finder.classifier.source.rate)
        renew(Path(folder).expanduser(), texts, overwrite)

    def save(
        self, folder: Place, audio: bool = True, overwrite: bool = False, run: Place | None = None
    ) -> None:
        """Write survey.html, events.csv and the totals. With `audio`, the page plays examples.

        It names the model's `run`, and takes its score from there.
        """
        classifier = self.finder.classifier
        model = _model_in_words(classifier, Path(run).expanduser() if run else None)
        method = f"{model} {_method_in_words(self.finder)}"
        context = Context(method, classifier.caveats, self.failures, self.duplicates)
        texts = report(self, context, audio and classifier.source.input == "audio")
        _give_back_memory()
        renew(Path(folder).expanduser(), {EVENTS: self._events_text(), **texts}, overwrite)


def _give_back_memory() -> None:
    """glibc keeps what finished threads have freed, where later work cannot use it."""
    with suppress(AttributeError, OSError, TypeError):  # other C libraries lack this call
        ctypes.CDLL(None).malloc_trim(0)


def survey(
    finder: EventFinder,
    recordings: list[Clip],
    workers: int | None,
    on_file: Callable[[Path, SurveyedFile | BadFile], None],
) -> FieldSurvey:
    """On a CPU, cores that each take their own files get further than cores that share a batch."""
    if repeats := duplicates(recordings):
        pairs = listing(f"{name} (as {original})" for name, original in repeats.items())
        log.warning(f"{len(repeats)} file(s) are duplicates, and count once: {pairs}.")
    recordings = [recording for recording in recordings if recording.name not in repeats]
    threads, surveyed, failures = torch.get_num_threads(), [], {}
    if not workers:
        on_cpu = finder.classifier.placed_for([r.origin for r in recordings]).device.type == "cpu"
        workers = min(threads, _MOST_WORKERS) if on_cpu else 1
    workers = min(workers, len(finder.groups(recordings, workers))) if recordings else 1
    torch.set_num_threads(max(1, threads // workers))
    try:
        for path, outcome in _survey_each(finder, recordings, workers):
            on_file(path, outcome)
            if isinstance(outcome, BadFile):
                failures[str(path)] = str(outcome)
                log.warning(f"{path} {outcome}; it is in no total.")
            else:
                surveyed.append(outcome)
    finally:
        torch.set_num_threads(threads)
    _give_back_memory()
    model = finder.classifier
    classes = tuple(
        c for c in model.classes if not (model.detects_events and c == model.background)
    )
    # The held-out figures are those of the model's own windows and thresholds.
    is_as_measured = model.held_out and finder == EventFinder.of(model)
    return FieldSurvey(
        classes,
        model.unknown,
        surveyed,
        failures,
        repeats,
        finder,
        held_out=model.held_out if is_as_measured else None,
        has_unknown=not model.detects_events,
    )
