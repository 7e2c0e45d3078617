"""Surveying many recordings: their events, and the report and the label files made of them."""

import ctypes
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
import torch

from ascgpu.core import files
from ascgpu.core.errors import BadFile, UserError, listing
from ascgpu.core.plain import describe
from ascgpu.data.corpus import Clip
from ascgpu.data.spans import label_files
from ascgpu.reading import Place
from ascgpu.report.media import sound_at
from ascgpu.runtime.console import log, progress_bar
from ascgpu.runtime.store import Store, code_digest, digest, plugin_digest
from ascgpu.survey.events import EventFinder
from ascgpu.survey.page import EVENT_COLUMNS, EVENTS, Context, headline, overview, write
from ascgpu.survey.totals import Event, SurveyedFile, Totals, clock_time

_MARGIN = 1.0  # seconds that are played before and after an event
_SECTION = "features"  # of the cache
_MOST_WORKERS = 4  # beyond this they queue for the interpreter lock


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
        except (OSError, ValueError):
            return None
        facts = path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return self._settings and digest(self._settings, *facts)

    def get(self, key: str | None) -> list[Event] | None:
        entry = key and self.store.get(_SECTION, key)
        return [Event(*row) for row in json.loads(entry["events"].tobytes())] if entry else None

    def put(self, key: str, events: list[Event]) -> None:
        content = json.dumps([*map(astuple, events)]).encode()
        self.store.put(_SECTION, key, {"events": np.frombuffer(content, np.uint8)})


def _survey_each(
    finder: EventFinder, recordings: list[Clip], workers: int
) -> Iterator[tuple[Path, SurveyedFile | BadFile]]:
    """Each recording in turn, as soon as it is done."""
    finished = _Finished(finder)
    clips = {clip.path: clip for clip in recordings}
    keys = {path: finished.key(path) for path in clips}
    kept = {path: events for path, key in keys.items() if (events := finished.get(key))}
    if kept:
        log.info(f"{len(kept)} of {len(keys)} file(s) were finished earlier.")
    with progress_bar(len(keys), "Surveying") as progress:

        def show(seconds: float) -> None:
            progress.set_postfix_str(
                f"{seconds / 60:.0f} min into this file" * (seconds > 600), False
            )
            progress.update(0)

        progress.miniters = 0  # a long file moves nothing but the minutes
        outcomes = finder.each([clips[path] for path in keys if path not in kept], workers, show)
        for path, key in keys.items():
            outcome = kept.get(path) or next(outcomes)
            progress.update()
            if isinstance(outcome, BadFile):
                yield path, outcome
                continue
            if key and path not in kept and finished.key(path) == key:  # else it is being recorded
                finished.put(key, outcome)
            began = clock_time(path.name)
            yield path, SurveyedFile(path.absolute(), clips[path].name, began, outcome)
    finished.store.trim()


def labels_text(file: SurveyedFile, format: str, rate: int) -> str:
    if format == "audacity":
        return "".join(label_files.audacity_line(e.start, e.end, e.label) for e in file.events)
    spans = [(event.start, event.end, event.label, event.probability) for event in file.events]
    return label_files.raven_table(spans, file.path.name, rate)


def _differs(path: Path, text: str) -> bool:
    return path.exists() and path.read_bytes() != text.encode(errors="backslashreplace")


def _refusal(paths: list[Path]) -> UserError:
    return UserError(
        f"{len(paths)} file(s) hold other labels, perhaps your own, and were left as they are: "
        f"{listing(paths)}. Choose another folder, or add --overwrite (in Python, overwrite=True)."
    )


@dataclass(frozen=True, repr=False)
class FieldSurvey(Totals):
    """Prints as a table of the classes' totals."""

    failures: dict[str, str]  # what is wrong with each recording that is not among `files`
    finder: EventFinder

    @staticmethod
    def of(
        finder: EventFinder, outcomes: Iterable[tuple[Path, SurveyedFile | BadFile]]
    ) -> "FieldSurvey":
        surveyed, failures = [], {}
        for path, outcome in outcomes:
            if isinstance(outcome, BadFile):
                failures[str(path)] = str(outcome)
            else:
                surveyed.append(outcome)
        classifier = finder.classifier
        return FieldSurvey(classifier.classes, classifier.unknown, surveyed, failures, finder)

    def __repr__(self) -> str:
        return f"FieldSurvey({headline(self)}; {len(self.failures)} failed)"

    def __str__(self) -> str:
        return overview(self)

    def save_events(self, folder: Place, overwrite: bool = False) -> None:
        """Write events.csv, which `data=table` can train on."""
        path = Path(folder).expanduser() / EVENTS
        rows = [(str(f.path), *astuple(e)) for f in self.files for e in f.events]
        text = "".join(map(files.csv_line, [EVENT_COLUMNS, *rows]))
        if not overwrite and _differs(path, text):
            raise _refusal([path])
        files.write(path, text)

    def save_labels(self, folder: Place, format: str = "audacity", overwrite: bool = False) -> None:
        """Write an `audacity` or `raven` file for each recording, in folders that mirror theirs.

        Files with other content are left alone, and named in an error once the rest are written.
        """
        if format not in label_files.SUFFIXES:
            raise UserError(f"format must be audacity or raven; got {format!r}.")
        stems = {file.name: str(Path(file.name).with_suffix("")) for file in self.files}
        uses, refused = Counter(stem.casefold() for stem in stems.values()), []
        for file in self.files:  # a.wav beside a.flac gets a.wav.txt
            stem = stems[file.name] if uses[stems[file.name].casefold()] == 1 else file.name
            path = Path(folder).expanduser() / (stem + label_files.SUFFIXES[format])
            text = labels_text(file, format, self.finder.classifier.source.rate)
            if not overwrite and _differs(path, text):
                refused.append(path)
            else:
                files.write(path, text)
        if refused:
            raise _refusal(refused)

    def save(self, folder: Place, audio: bool = True, overwrite: bool = False) -> None:
        """Write survey.html, events.csv and the totals. With `audio`, the page plays examples."""
        self.save_events(folder, overwrite)
        classifier, windows = self.finder.classifier, self.finder.windows
        method = (
            f"{classifier.title}, in windows of {windows.window:g} s that are {windows.hop:g} s "
            f"apart. A stretch that is silent, unfamiliar to the model, or less probable than "
            f"{self.finder.min_probability:g} is {self.unknown}."
        )
        write(
            Path(folder).expanduser(),
            self,
            Context(method, classifier.caveats, self.failures),
            (lambda file, event: sound_at(file.path, event.start, event.end, _MARGIN))
            if audio and classifier.source.input == "audio"
            else None,
        )
        _give_back_memory()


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
    threads, outcomes = torch.get_num_threads(), []
    if not workers:
        on_cpu = finder.classifier.placed_for([r.origin for r in recordings]).device.type == "cpu"
        workers = min(threads, _MOST_WORKERS) if on_cpu else 1
    workers = min(workers, len(finder.groups(recordings, workers))) if recordings else 1
    torch.set_num_threads(max(1, threads // workers))
    try:
        for path, outcome in _survey_each(finder, recordings, workers):
            on_file(path, outcome)
            outcomes.append((path, outcome))
    finally:
        torch.set_num_threads(threads)
    _give_back_memory()
    return FieldSurvey.of(finder, outcomes)
