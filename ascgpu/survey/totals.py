"""The events of surveyed recordings, and their time by class, file, day and hour."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from pathlib import Path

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
    events: list[Event]  # they cover it, end to end
    remarks: tuple[str, ...] = ()  # what is wrong with it, though it was used


def _by_clock_hour(began: datetime, event: Event, zone: tzinfo) -> Iterator[tuple[str, float]]:
    """A time without a zone stays as it is: recorders do not follow summer time."""
    start, end = (began + timedelta(seconds=time) for time in (event.start, event.end))
    while start < end:
        local = start.astimezone(zone) if start.tzinfo else start
        into_hour = local - local.replace(minute=0, second=0, microsecond=0)
        stop = min(end, start - into_hour + timedelta(hours=1))
        yield f"{local:%Y-%m-%d %H}:00", (stop - start).total_seconds()
        start = stop


def _added(parts: Iterator[tuple[str, Seconds]]) -> dict[str, Seconds]:
    totals: dict[str, Seconds] = defaultdict(lambda: defaultdict(float))
    for key, seconds in parts:
        for label, time in seconds.items():
            totals[key][label] += time
    return {key: dict(seconds) for key, seconds in totals.items()}


@dataclass(frozen=True, repr=False)
class Totals:
    """Each total maps labels to seconds, and leaves out those that have none."""

    classes: tuple[str, ...]
    unknown: str  # the label of what is no class
    files: list[SurveyedFile]
    timezone: tzinfo | None = field(default=None, kw_only=True)  # that the user asked for

    @cached_property
    def stated_zones(self) -> set[tzinfo]:
        return {file.began.tzinfo for file in self.files if file.began and file.began.tzinfo}

    @property
    def zone(self) -> tzinfo:
        """Of the days and hours. By default the files' own, or UTC if they differ."""
        return self.timezone or (
            next(iter(self.stated_zones)) if len(self.stated_zones) == 1 else UTC
        )

    @cached_property
    def by_file(self) -> dict[str, Seconds]:
        return _added((f.name, {e.label: e.seconds}) for f in self.files for e in f.events)

    @cached_property
    def by_hour(self) -> dict[str, Seconds]:
        """By keys such as `2024-05-01 06:00`, for the files whose time is known."""
        totals = _added(
            (hour, {event.label: seconds})
            for file in self.files
            if file.began
            for event in file.events
            for hour, seconds in _by_clock_hour(file.began, event, self.zone)
        )
        return dict(sorted(totals.items()))

    @cached_property
    def by_day(self) -> dict[str, Seconds]:
        return _added((hour[:10], seconds) for hour, seconds in self.by_hour.items())

    @property
    def gaps(self) -> list[tuple[date, date]]:
        """The first and last of each run of days without recordings."""
        days, day = map(date.fromisoformat, self.by_day), timedelta(1)
        return [(one + day, other - day) for one, other in pairwise(days) if other - one > day]

    @cached_property
    def by_class(self) -> Seconds:
        return _added(("", seconds) for seconds in self.by_file.values()).get("", {})

    @property
    def seconds(self) -> float:
        return sum(self.by_class.values())

    @property
    def unknown_share(self) -> float:
        return self.by_class.get(self.unknown, 0.0) / (self.seconds or 1)

    def class_table(self) -> Table:
        counts = Counter(event.label for file in self.files for event in file.events)
        times = {name: self.by_class.get(name, 0.0) for name in (*self.classes, self.unknown)}
        rows: list[list[object]] = [
            [name, counts[name], round(time, 3), round(100 * time / (self.seconds or 1), 3)]
            for name, time in times.items()
        ]
        return ["label", "events", "seconds", "percent"], rows

    def table(self, key: str, totals: dict[str, Seconds], labels: list[str]) -> Table:
        """A row for each file, day or hour: the seconds that were recorded, and each label's."""
        rows: list[list[object]] = [
            [
                name,
                *(
                    round(t, 3)
                    for t in (sum(times.values(), 0.0), *(times.get(n, 0.0) for n in labels))
                ),
            ]
            for name, times in totals.items()
        ]
        return [key, "recorded", *labels], rows
