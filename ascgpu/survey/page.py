"""A survey's self-contained page, and its totals as CSV files."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from ascgpu.core import files
from ascgpu.report import charts, media, page, text
from ascgpu.survey.totals import Event, SurveyedFile, Totals

PAGE, EVENTS = "survey.html", "events.csv"
EVENT_COLUMNS = "path", "start", "end", "label", "probability", "flag"
_EXAMPLES = 3  # confident ones of each class, and as many doubtful ones
# The page must stay small. The CSV files have everything.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CELLS = 500, 24, 20_000
Located = tuple[SurveyedFile, Event]
Listener = Callable[[SurveyedFile, Event], media.Sound | None]


@dataclass(frozen=True)
class Context:
    method: str  # how the events were found, in words
    caveats: tuple[str, ...]  # of the model
    failures: dict[str, str]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def headline(totals: Totals) -> str:
    share = f"{100 * totals.unknown_share:.1f}% {totals.unknown}"
    return f"{_duration(totals.seconds)} in {len(totals.files)} file(s), {share}"


def _class_table(totals: Totals) -> text.Table:
    return ["Class", "Events", "Seconds", "Share %"], totals.class_table()[1]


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
        half = min(_EXAMPLES, (len(events) + 1) // 2)
        queues.append([("Most confident", located) for located in events[:half]])
        queues.append([("Most doubtful", located) for located in events[half:][::-1][:_EXAMPLES]])
    for turn in zip_longest(*queues):
        yield from filter(None, turn)


def _examples(totals: Totals, listen: Listener | None) -> dict[str, dict[str, list[media.Example]]]:
    """By label and heading."""
    chosen = list(_chosen(totals))[: _MOST_ROWS * 2]
    makers = [partial(listen or (lambda *_: None), *located) for _, located in chosen]
    sounds = media.within_budget(makers)
    examples: dict[str, dict[str, list[media.Example]]] = defaultdict(lambda: defaultdict(list))
    for (heading, (file, event)), sound in zip(chosen, sounds, strict=False):
        title = f"{event.flag or f'{event.probability:.2f}'}, for {_duration(event.seconds)}"
        place = f"{file.name} at {media.clock(event.start)}"
        examples[event.label][heading].append(media.Example(title, place, sound))
    return examples


def _calendars(totals: Totals, labels: list[str]) -> dict[str, str]:
    """Each label's share of every recorded hour, as SVG."""
    hours = [(key[:10], int(key[11:13]), times) for key, times in totals.by_hour.items()]
    hours = hours[:_MOST_CELLS]
    return {
        label: charts.calendar(
            label, [(day, hour, t.get(label, 0.0), sum(t.values())) for day, hour, t in hours]
        )
        for label in (labels[: _MOST_CELLS // len(hours)] if hours else ())
    }


def write(folder: Path, totals: Totals, context: Context, listen: Listener | None) -> None:
    """Without `listen`, the page holds no audio and no spectrograms."""
    labels = [*totals.classes, totals.unknown]
    by_key = {"day": totals.by_day, "hour": totals.by_hour, "file": totals.by_file}
    tables = {key: totals.table(key, times, labels) for key, times in by_key.items()}
    for key, (header, rows) in (tables | {"class": totals.class_table()}).items():
        if rows:
            files.write_csv(folder / f"by_{key}.csv", [header, *rows])
        else:
            (folder / f"by_{key}.csv").unlink(missing_ok=True)  # an overwritten survey's
    heard = [label for label in labels if label in totals.by_class]
    longest = sorted(heard, key=lambda label: -totals.by_class[label])
    shown = [label for label in heard if label in longest[:_MOST_COLUMNS]]
    examples = _examples(totals, listen)
    content = page.render(
        "survey.html",
        totals=totals,
        context=context,
        headline=headline(totals),
        classes=_class_table(totals),
        # A class that fills most of the time is the background, and comes last.
        labels=sorted(heard, key=lambda label: totals.by_class[label] > totals.seconds / 2),
        calendars=_calendars(totals, longest),
        examples=examples,
        has_audio=any(e.sound for by in examples.values() for some in by.values() for e in some),
        undated=sum(not file.began for file in totals.files),
        tables={
            key: totals.table(key.capitalize(), dict([*times.items()][:_MOST_ROWS]), shown)
            for key, times in by_key.items()
            if times
        },
        is_partial={k: len(t) > _MOST_ROWS or shown != heard for k, t in by_key.items()},
        failures=[*context.failures.items()][:_MOST_ROWS],
    )
    files.write(folder / PAGE, content)
