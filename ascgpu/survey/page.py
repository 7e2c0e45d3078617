"""A survey's self-contained page, and its totals as CSV files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import zip_longest

from ascgpu.core import files
from ascgpu.report import charts, media, page, text
from ascgpu.survey.totals import Event, SurveyedFile, Totals

PAGE, EVENTS = "survey.html", "events.csv"
EVENT_COLUMNS = "path", "start", "end", "label", "probability", "flag"
_EXAMPLES = 3  # confident ones of each class, and as many doubtful ones
_DOUBTFUL = 0.9  # below this probability
_MARGIN = 1.0  # seconds that are played before and after an event
# The page must stay small. The CSV files have everything.
_MOST_ROWS, _MOST_CELLS, _MOST_HOURS = 500, 4000, 500_000
_LONGEST_GAP = 366  # days that get empty rows; a longer one is a clock that was reset
Located = tuple[SurveyedFile, Event]


@dataclass(frozen=True)
class Context:
    method: str  # how the events were found, in words
    caveats: tuple[str, ...]  # of the model
    failures: dict[str, str]
    duplicates: dict[str, str]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def headline(totals: Totals) -> str:
    recorded = f"{_duration(totals.seconds)} in {len(totals.files)} file(s)"
    if not totals.has_unknown:
        return f"{recorded}, {sum(totals.counts.values()):,} events"
    return f"{recorded}, {100 * totals.unknown_share:.1f}% {totals.unknown}"


def _class_table(totals: Totals) -> text.Table:
    header, rows = totals.class_table()
    titles = "Class", "Events", "Seconds", "Share %", "Precision %", "Recall %", "False alarms %"
    return [*titles[: len(header)]], rows


def overview(totals: Totals) -> str:
    return f"{text.table(*_class_table(totals))}\n\n{headline(totals)}"


def _chosen(totals: Totals) -> Iterator[tuple[str, Located]]:
    """Each example with its heading, in turns, so that a full page still has some of each class."""
    by_label: dict[str, list[Located]] = defaultdict(list)
    for file in totals.files:
        for event in file.events:
            by_label[event.label].append((file, event))
    queues = []
    for label, events in by_label.items():
        if label == totals.unknown:
            events = sorted(
                (e for e in events if e[1].flag != "silent"), key=lambda e: e[1].seconds
            )
            spread = events[:: max(1, len(events) // _EXAMPLES)][:_EXAMPLES]
            queues.append([("From short to long", located) for located in spread])
            continue
        events.sort(key=lambda located: -located[1].probability)
        doubtful = [
            e
            for e in events[::-1][: min(_EXAMPLES, len(events) // 2)]
            if e[1].probability < _DOUBTFUL
        ]
        confident = events[: min(_EXAMPLES, len(events) - len(doubtful))]
        queues.append(
            [
                (heading, located)
                for pair in zip_longest(confident, doubtful)
                for heading, located in zip(("Most confident", "Most doubtful"), pair, strict=True)
                if located
            ]
        )
    for turn in zip_longest(*queues):
        yield from filter(None, turn)


def _examples(totals: Totals, audio: bool) -> tuple[dict[str, dict[str, list[media.Example]]], int]:
    """By label and heading; and how many have no sound, as the page had no room for it."""
    chosen = list(_chosen(totals))[: max(2 * _MOST_ROWS, len(totals.by_class))]
    longest = media.seconds_each(2 * len(totals.by_class))
    margin = min(_MARGIN, longest / 5)
    sounds = media.within_budget(
        [
            partial(media.sound_at, f.path, e.start, e.end, margin, longest)
            for _, (f, e) in chosen
            if audio
        ]
    )
    examples: dict[str, dict[str, list[media.Example]]] = defaultdict(lambda: defaultdict(list))
    for (heading, (file, event)), sound in zip(
        chosen, [*sounds, *[None] * len(chosen)], strict=False
    ):
        title = f"{event.flag or f'{event.probability:.2f}'}, for {_duration(event.seconds)}"
        place = f"{file.name} at {media.clock(event.start)}"
        examples[event.label][heading].append(media.Example(title, place, sound))
    return examples, len(chosen) - len(sounds) if audio else 0


def _calendars(totals: Totals, labels: list[str]) -> dict[str, str]:
    """Each label's share of every recorded hour, as SVG."""
    recorded = totals.recorded("hour")
    hours = [(key[:10], int(key[11:13]), t, recorded[key]) for key, t in totals.by_hour.items()]
    return {
        label: charts.calendar(
            label, [(d, h, t.get(label, 0.0), whole) for d, h, t, whole in hours]
        )
        for label in (labels[: _MOST_HOURS // len(hours)] if hours else ())
    }


def _every_day(totals: Totals) -> list[str]:
    """With the days on which nothing was recorded, so that a dead recorder shows."""
    empty = [
        str(first + timedelta(days))
        for first, last in totals.gaps
        if (last - first).days < _LONGEST_GAP
        for days in range((last - first).days + 1)
    ]
    return sorted([*totals.by_day, *empty])


def report(totals: Totals, context: Context, audio: bool) -> dict[str, str | None]:
    """The text of each file, or None if this survey has none. `audio` includes spectrograms."""
    by_key = {"day": _every_day(totals), "hour": [*totals.by_hour], "file": [*totals.by_file]}
    tables = {"by_class.csv": totals.class_table()}
    for key, names in by_key.items():
        tables[f"by_{key}.csv"] = totals.table(key, names, totals.labels)
        tables[f"counts_by_{key}.csv"] = totals.table(key, names, totals.labels, counts=True)
    texts: dict[str, str | None] = {
        name: files.csv_line(header) + "".join(map(files.csv_line, rows)) if rows else None
        for name, (header, rows) in tables.items()
    }
    heard = [label for label in totals.labels if label in totals.by_class]
    most_rows = max(1, min(_MOST_ROWS, _MOST_CELLS // (len(heard) or 1)))
    examples, unheard = _examples(totals, audio)
    faults = [
        *((name, f"{cause}; it is in no total") for name, cause in context.failures.items()),
        *((file.name, remark) for file in totals.files for remark in file.remarks),
        *((name, f"is a duplicate of {other}") for name, other in context.duplicates.items()),
    ]
    content = page.render(
        "survey.html",
        totals=totals,
        context=context,
        headline=headline(totals),
        classes=_class_table(totals),
        # A class that fills most of the time is the background, and comes last.
        labels=sorted(heard, key=lambda label: totals.by_class[label] > totals.seconds / 2),
        calendars=_calendars(totals, heard),
        examples=examples,
        unheard=unheard,
        doubtful=_DOUBTFUL,
        has_audio=any(e.sound for by in examples.values() for some in by.values() for e in some),
        undated=sum(not file.began for file in totals.files),
        zoneless=sum(not file.began.tzinfo for file in totals.files if file.began),
        tables={
            key: [totals.table(key, names[:most_rows], heard, counts) for counts in (False, True)]
            for key, names in by_key.items()
            if names
        },
        is_partial={key: len(names) > most_rows for key, names in by_key.items()},
        faults=faults,
        most_rows=_MOST_ROWS,
    )
    return texts | {PAGE: content}
