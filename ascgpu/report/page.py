"""A run's self-contained page, its figures as files, and its table in a notebook."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from ascgpu.core import files
from ascgpu.report import charts, text
from ascgpu.report.media import Example
from ascgpu.report.record import FIGURES, REPORT, Record


def figures(record: Record) -> dict[str, str]:
    """SVG by name: those that this run has the makings of."""
    caveats = "".join(f"\n{caveat}" for caveat in record.caveats)
    recall, seconds = record.recall, record.seconds
    bars = [(recall[name], low, high) for name, (low, high) in record.intervals.recall.items()]
    drawn = {}
    if record.survey:
        by_class = record.survey.classes
        series = {
            kind.capitalize(): [
                (value, *found.intervals.get(f"{kind}_f1", [value] * 2))
                if (value := getattr(found, f"{kind}_f1")) is not None
                else None
                for found in by_class.values()
            ]
            for kind in ("segment", "event")
        }
        drawn["survey"] = charts.bars(f"F1 (%), with 95% intervals{caveats}", [*by_class], series)
    if text.is_about_clips(record):
        drawn["recall"] = charts.bars(
            f"Recall (%), with 95% intervals{caveats}", [*recall], {"": bars}
        )
        drawn["confusion"] = charts.confusion(
            f"Confusion: true class (row) by prediction{caveats}", record.classes, record.confusion
        )
    return drawn | {
        **{n: svg for part in record.description.sections for n, svg in part.figures.items()},
        "time": charts.bars("Seconds by stage", [*seconds], {"": [*seconds.values()]}, 2),
    }


@cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(text=text, **values)


def write_report(
    record: Record, folder: Path, examples: dict[str, list[Example]], suspects: int | None
) -> None:
    """`suspects` counts the likely wrong labels, if the folder has a table of them."""
    drawn = figures(record) if record.clips else {}
    for name, figure in drawn.items():
        files.write(folder / FIGURES / f"{name}.svg", figure)
    page = render(
        "run.html" if record.clips else "unscored.html",
        results=record,
        figures=drawn,
        examples=examples,
        suspects=suspects,
        settings=json.dumps(record.config, indent=2, ensure_ascii=False),
    )
    files.write(folder / REPORT, page)
