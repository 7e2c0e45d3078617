"""One table and plot over many runs, with the mean and spread across seeds."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from ascgpu.core import files
from ascgpu.core.errors import UserError, listing
from ascgpu.report import charts, text
from ascgpu.report.record import ERROR, RESULTS, Record, Scores, read_record
from ascgpu.runtime.options import Runtime

WINNER = "best here, so optimistic: chosen on the folds that score it"
_COLUMNS = ["Settings", "Runs", "Accuracy %", "± over seeds", "Test set %", "Seconds", "Caveats"]
_NO_VARIANT = {"seed", "final", "output_dir", "overwrite", "features", "clusters", "plugins"}
_NO_VARIANT |= {field.name for field in fields(Runtime)}


def _flat(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from _flat(value, (*path, key))
    elif isinstance(tree, list):
        yield path, " + ".join(str(part) for item in tree for _, part in _flat(item))
    elif isinstance(tree, float):
        yield path, repr(tree).removesuffix(".0")
    else:
        yield path, tree if isinstance(tree, str) else json.dumps(tree)


Settings = dict[tuple[str, ...], str]


def _settings(record: Record) -> Settings:
    """What was computed, less the seed."""
    return dict(_flat({key: part for key, part in record.config.items() if key not in _NO_VARIANT}))


def _phrase(path: tuple[str, ...], value: str, others: list[tuple[str, ...]]) -> str:
    """A setting in words. It goes by as little of its path as tells it from the others."""
    if path[-1] == "kind":
        is_plain = len(path) == 2 or path[-2] in ("features", "clusters")
        return value.replace("_", " ") if is_plain else f"{path[-2]} {value}"
    if path == ("data", "path"):
        return value
    size = next(n for n in range(1, len(path) + 1) if sum(p[-n:] == path[-n:] for p in others) == 1)
    name = " ".join(path[-size:]).replace("_", " ")
    return {"true": name, "false": f"not {name}", "null": f"no {name}"}.get(
        value, f"{name} {value}"
    )


def _titles(variants: list[Settings]) -> list[str]:
    """Each variant by what differs: the choices, and settings that vary within one choice."""

    def choices_above(settings: Settings, path: tuple[str, ...]) -> list[str | None]:
        return [
            settings.get((*path[:n], "kind")) for n in range(1, len(path) - (path[-1] == "kind"))
        ]

    def varies(settings: Settings, path: tuple[str, ...]) -> bool:
        rivals = [v for v in variants if choices_above(v, path) == choices_above(settings, path)]
        if path[-1] == "kind":
            return any(rival.get(path) != settings[path] for rival in rivals)
        # Of a part that only some have, such as an added view, its kind says enough.
        return any(rival.get(path, settings[path]) != settings[path] for rival in rivals) or (
            settings[path] == "null" and any(path not in rival for rival in rivals)
        )

    differences = [[path for path in settings if varies(settings, path)] for settings in variants]
    paths = list({path for some in differences for path in some})
    return [
        ", ".join(_phrase(path, settings[path], paths) for path in some)
        or ("all runs" if len(variants) == 1 else "the plain one")
        for settings, some in zip(variants, differences, strict=True)
    ]


def _natural(label: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", label))]


def _by_events(records: Sequence[Record]) -> bool:
    """With a detector among them, runs are judged by their surveys."""
    return all(r.survey for r in records) and not all(map(text.is_about_clips, records))


def rows_of(records: Sequence[Record]) -> list[list[Any]]:
    variants = defaultdict(list)
    for record in records:
        variants[frozenset(_settings(record).items())].append(record)
    titles = _titles([_settings(runs[0]) for runs in variants.values()])
    rows: list[list[Any]] = []
    by_events = _by_events(records)

    def score(part: Scores) -> float:
        return (part.survey.overall.event_f1 or 0.0) if by_events and part.survey else part.accuracy

    for title, runs in zip(titles, variants.values(), strict=True):
        scores = [score(run) for run in runs]
        tests = [score(run.test) for run in runs if run.test]
        rows.append(
            [
                *(title, len(runs), round(statistics.mean(scores), 2)),
                round(statistics.stdev(scores), 2) if len(runs) > 1 else None,
                round(statistics.mean(tests), 2) if tests else None,
                round(statistics.mean(sum(run.seconds.values()) for run in runs), 1),
                "; ".join(dict.fromkeys(caveat for run in runs for caveat in run.caveats)),
            ]
        )
    rows.sort(key=lambda row: _natural(row[0]))
    if len(rows) > 1:
        best = max(rows, key=lambda row: row[2])
        best[-1] = "; ".join(filter(None, [best[-1], WINNER]))
    return rows


def _plot(rows: list[list[Any]], records: Sequence[Record]) -> str:
    caveats = dict.fromkeys(caveat for record in records for caveat in record.caveats)
    measure = "Event F1" if _by_events(records) else "Accuracy"
    title = [f"{measure} (%): mean ± deviation over seeds", *caveats]
    title += ["the highest is optimistic: chosen on the folds that score it"] * (len(rows) > 1)
    bars = [(mean, mean - (spread or 0), mean + (spread or 0)) for _, _, mean, spread, *_ in rows]
    return charts.bars("\n".join(title), [row[0] for row in rows], {"": bars})


def summarize(folders: Sequence[Path], out: Path | None) -> str:
    """Over all runs in or below these folders. Writes summary.csv, .svg and .tex into `out`."""
    paths = sorted({path.resolve() for folder in folders for path in folder.rglob(RESULTS)})
    failed = sorted(path for folder in folders for path in folder.glob(f"*/{ERROR}"))
    lines = [f"Failed: {path.parent.name} (see its {ERROR})" for path in failed]
    records = []
    for path in paths:
        try:
            if not (record := read_record(path)).clips:
                raise UserError(f"{path} has no score.")
            records.append(record)
        except UserError as error:
            lines.append(f"Left out: {error}")
    if not records:
        raise UserError("\n".join([f"No finished runs in {listing(folders)}.", *lines]))
    rows = rows_of(records)
    columns = [*_COLUMNS[:2], "Event F1 %", *_COLUMNS[3:]] if _by_events(records) else _COLUMNS
    used = [n for n in range(len(columns)) if any(row[n] not in (None, "") for row in rows)]
    header, *shown = ([row[n] for n in used] for row in (columns, *rows))
    if out:
        files.write_csv(out / "summary.csv", [columns, *rows])
        files.write(out / "summary.svg", _plot(rows, records))
        files.write(out / "summary.tex", text.latex_table(header, shown))
    return "\n".join([text.table(header, shown), *map(text.cell_text, lines)])
