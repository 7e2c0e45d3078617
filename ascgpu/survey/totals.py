"""The events of surveyed recordings, and their time by class, file, day and hour."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from ascgpu.report.record import Detection
from ascgpu.report.text import Table

Seconds = dict[str, float]  # by label


@dataclass(frozen=True, slots=True)
class Event:
    start: float  # seconds into its recording
    end: float
    label: str  # a class, or "unknown"
    probability: float  # 0 if unknown
    flag: str = ""  # why it is unknown: "unfamiliar", "silent" or "improbable"

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class SurveyedFile:
    path: Path
    name: str  # its path within the survey
    began: datetime | None  # with a zone, if its metadata or its name gives one
    events: list[Event]  # in the order of time
    remarks: tuple[str, ...] = ()  # what is wrong with it, though it was used
    seconds: float = 0.0


def _by_clock_hour(
    began: datetime, times: tuple[float, float], zone: tzinfo
) -> Iterator[tuple[str, float]]:
    """A time without a zone stays as it is: recorders do not follow summer time."""
    start, end = (began + timedelta(seconds=time) for time in times)
    while start < end:
        local = start.astimezone(zone) if start.tzinfo else start
        into_hour = local - local.replace(minute=0, second=0, microsecond=0)
        stop = min(end, start - into_hour + timedelta(hours=1))
        yield f"{local:%Y-%m-%d %H}:00", (stop - start).total_seconds()
        start = stop


@dataclass(frozen=True, repr=False)
class Totals:
    """Each total maps labels to seconds, and leaves out those that have none."""

    classes: tuple[str, ...]
    unknown: str  # the label of what is no class
    files: list[SurveyedFile]
    timezone: tzinfo | None = field(default=None, kw_only=True)  # that the user asked for
    # How the model did on labelled recordings that it had not seen, if that was measured.
    held_out: dict[str, Detection] | None = field(default=None, kw_only=True)
    has_unknown: bool = field(default=True, kw_only=True)  # a detector names only what it finds

    @property
    def labels(self) -> list[str]:
        return [*self.classes, self.unknown] if self.has_unknown else [*self.classes]

    @cached_property
    def stated_zones(self) -> set[tzinfo]:
        return {file.began.tzinfo for file in self.files if file.began and file.began.tzinfo}

    @property
    def zone(self) -> tzinfo:
        """Of the days and hours. By default the files' own, or UTC if they differ."""
        return self.timezone or (
            next(iter(self.stated_zones)) if len(self.stated_zones) == 1 else UTC
        )

    def _parts(self, key: str, counts: bool) -> Iterator[tuple[str, str | None, float]]:
        """Each event's seconds by `file`, `hour` or `day`; or with `counts`, 1 where it starts.

        What was recorded has the label None.
        """
        for file in self.files:
            for start, end, label in [
                (0, file.seconds, None),
                *((e.start, e.end, e.label) for e in file.events),
            ]:
                parts = [(file.name, end - start)]
                if key != "file":
                    hours = (
                        _by_clock_hour(file.began, (start, end), self.zone) if file.began else ()
                    )
                    parts = [(hour[: 10 if key == "day" else None], time) for hour, time in hours]
                if counts and label is not None:
                    parts = [(name, 1) for name, _ in parts[:1]]
                yield from ((name, label, amount) for name, amount in parts)

    def by(self, key: str, counts: bool = False) -> dict[str, Seconds]:
        """By `file`, `hour` or `day`: each label's seconds, or how many of its events start."""
        return {name: amounts for name, (_, amounts) in self._tally(key, counts).items()}

    def recorded(self, key: str) -> dict[str, float]:
        """The seconds in each `file`, `hour` or `day`."""
        return {name: seconds for name, (seconds, _) in self._tally(key, False).items()}

    @cached_property
    def _tallies(self) -> dict[tuple[str, bool], dict[str, tuple[float, Seconds]]]:
        return {}

    def _tally(self, key: str, counts: bool) -> dict[str, tuple[float, Seconds]]:
        if (key, counts) not in self._tallies:
            totals: dict[str, dict[Any, float]] = defaultdict(lambda: defaultdict(int))
            for name, label, amount in self._parts(key, counts):
                totals[name][label] += amount
            names = totals if key == "file" else sorted(totals)
            self._tallies[key, counts] = {
                n: (totals[n].pop(None, 0.0), dict(totals[n])) for n in names
            }
        return self._tallies[key, counts]

    @cached_property
    def by_file(self) -> dict[str, Seconds]:
        return self.by("file")

    @cached_property
    def by_hour(self) -> dict[str, Seconds]:
        """By keys such as `2024-05-01 06:00`, for the files whose time is known."""
        return self.by("hour")

    @cached_property
    def by_day(self) -> dict[str, Seconds]:
        return self.by("day")

    @property
    def gaps(self) -> list[tuple[date, date]]:
        """The first and last of each run of days without recordings."""
        days, day = map(date.fromisoformat, self.by_day), timedelta(1)
        return [(one + day, other - day) for one, other in pairwise(days) if other - one > day]

    @cached_property
    def by_class(self) -> Seconds:
        totals: Seconds = defaultdict(float)
        for event in (event for file in self.files for event in file.events):
            totals[event.label] += event.seconds
        return dict(totals)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Each label's events."""
        return dict(Counter(event.label for file in self.files for event in file.events))

    @property
    def seconds(self) -> float:
        return sum(file.seconds for file in self.files)

    @property
    def unknown_share(self) -> float:
        return self.by_class.get(self.unknown, 0.0) / (self.seconds or 1)

    def _trust(self, label: str) -> list[object]:
        """In percent: held-out precision and recall, and what false alarms would explain."""
        if not (figures := (self.held_out or {}).get(label)):
            return [None] * 3
        expected = (figures.false_seconds_an_hour or 0.0) * self.seconds / 3600
        share = min(100.0, 100 * expected / found) if (found := self.by_class.get(label)) else None
        percents = figures.event_precision, figures.event_recall, share
        return [None if percent is None else round(percent, 1) for percent in percents]

    def class_table(self) -> Table:
        header, rows = ["label", "events", "seconds", "percent"], []
        for label in self.labels:
            time = self.by_class.get(label, 0.0)
            row = [
                label,
                self.counts.get(label, 0),
                round(time, 3),
                round(100 * time / (self.seconds or 1), 3),
            ]
            rows.append(row + self._trust(label) if self.held_out else row)
        return [*header, *(("precision", "recall", "false_percent") if self.held_out else ())], rows

    def table(
        self, key: str, names: Iterable[str], labels: list[str], counts: bool = False
    ) -> Table:
        """For these files, days or hours: the recorded seconds, and each label's total."""
        recorded, totals, nothing = self.recorded(key), self.by(key, counts), 0 if counts else 0.0
        rows: list[list[object]] = [
            [name, round(recorded.get(name, 0.0), 3)]
            + [round(totals.get(name, {}).get(label, nothing), 3) for label in labels]
            for name in names
        ]
        return [key, "recorded", *labels], rows
