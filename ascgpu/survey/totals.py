"""The events of surveyed recordings, and their time by class, file, day and hour."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from ascgpu.report.text import Table

Seconds = dict[str, float]  # by label
_CLOCK = re.compile(r"(?<!\d)(\d{4})-?(\d\d)-?(\d\d)[_T$ -](\d\d)[-_]?(\d\d)[-_]?(\d\d)(?!\d)")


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
    began: datetime | None  # as its name says
    events: list[Event]  # they cover it, end to end


def _by_clock_hour(began: datetime, event: Event) -> Iterator[tuple[datetime, float]]:
    start, end = (began + timedelta(seconds=time) for time in (event.start, event.end))
    while start < end:
        hour = start.replace(minute=0, second=0, microsecond=0)
        stop = min(end, hour + timedelta(hours=1))
        yield hour, (stop - start).total_seconds()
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

    @cached_property
    def by_file(self) -> dict[str, Seconds]:
        return _added((f.name, {e.label: e.seconds}) for f in self.files for e in f.events)

    @cached_property
    def by_hour(self) -> dict[str, Seconds]:
        """By keys such as `2024-05-01 06:00`, for the files whose names give their time."""
        totals = _added(
            (f"{hour:%Y-%m-%d %H:%M}", {event.label: seconds})
            for file in self.files
            if file.began
            for event in file.events
            for hour, seconds in _by_clock_hour(file.began, event)
        )
        return dict(sorted(totals.items()))

    @cached_property
    def by_day(self) -> dict[str, Seconds]:
        return _added((hour[:10], seconds) for hour, seconds in self.by_hour.items())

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
                *(round(t, 3) for t in (sum(times.values()), *(times.get(n, 0.0) for n in labels))),
            ]
            for name, times in totals.items()
        ]
        return [key, "recorded", *labels], rows


def clock_time(file_name: str) -> datetime | None:
    """When a recording began, from a name such as `20240501_063000` or `SMA01_20240501_063000`."""
    for match in _CLOCK.finditer(file_name):
        with suppress(ValueError):  # a serial number
            if (
                1970
                <= (moment := datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S")).year
                < 2200
            ):
                return moment
    return None
