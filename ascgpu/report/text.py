"""Results as tables and lines of text."""

from collections.abc import Sequence
from typing import Any

from ascgpu.report.details import Table
from ascgpu.report.record import Detection, Record, Scores, SurveyScores


def cell_text(cell: object) -> str:
    text = "" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)
    return "".join(c if c.isprintable() else " " for c in text)


def table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """Markdown that also reads well as plain text: the first column left, the rest right."""
    cells = [[cell_text(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]
        for row in cells
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after a row's end, these would be its options
)


def latex_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """A `tabular` that needs no package."""
    kinds = [
        "l" if any(isinstance(row[n], str) for row in rows) else "r" for n in range(len(header))
    ]
    top, *body = (
        " & ".join(cell_text(cell).translate(_LATEX) for cell in row) + r" \\"
        for row in (header, *rows)
    )
    begin, rule = rf"\begin{{tabular}}{{{''.join(kinds)}}}", r"\hline"
    return "\n".join([begin, rule, top, rule, *body, rule, r"\end{tabular}", ""])


def span(ends: Sequence[float]) -> str:
    return f"{ends[0]:.1f} to {ends[1]:.1f}"


def class_table(record: Record) -> Table:
    columns: dict[str, dict[str, Any]] = {
        "Recall %": dict.fromkeys(record.classes, "not tested") | record.recall,
        "95% interval": {name: span(ends) for name, ends in record.intervals.recall.items()},
        "Precision %": record.precision,
        "F1 %": record.f1,
    }
    if not record.clips:
        columns = {"Recall %": columns["Recall %"]}
    columns |= record.description.class_columns
    if record.test:
        columns["Test set %"] = record.test.recall
    rows = [[name, *(column.get(name) for column in columns.values())] for name in record.classes]
    return ["Class", *columns], rows


def is_about_clips(scores: Scores) -> bool:
    """A detector's users survey, so how well it names whole windows is not shown."""
    return not (scores.survey and scores.survey.by_detector)


_SURVEY_COLUMNS = {
    "segment_precision": "Segment P %",
    "segment_recall": "Segment R %",
    "segment_f1": "Segment F1 %",
    "time_ratio": "Found/labelled",
    "event_precision": "Event P %",
    "event_recall": "Event R %",
    "event_f1": "Event F1 %",
    "false_alarms_an_hour": "False alarms/h",
}


def figure(found: Detection, name: str, with_interval: bool = True) -> str:
    if (value := getattr(found, name)) is None:
        return ""
    digits = 2 if name == "time_ratio" else 0
    ends = [f"{end:.{digits}f}" for end in found.intervals.get(name, ()) if with_interval]
    return f"{value:.{digits}f}" + (f" ({'–'.join(ends)})" if ends else "")


def survey_table(survey: SurveyScores, every_interval: bool = False) -> Table:
    """A terminal has room for the intervals of the F1s and the totals."""
    rows: list[list[object]] = [
        [label, found.labelled]
        + [
            figure(found, name, every_interval or not name.endswith(("precision", "recall")))
            for name in _SURVEY_COLUMNS
        ]
        for label, found in survey.classes.items()
    ]
    return ["Class", "Spans", *_SURVEY_COLUMNS.values()], rows


def _survey_line(survey: SurveyScores) -> str:
    def stated(name: str) -> str:
        value, ends = getattr(survey.overall, name) or 0.0, survey.overall.intervals.get(name)
        return f"{value:.1f}%" + (f" (95% interval {span(ends)})" if ends else "")

    if not survey.overall.labelled:
        return f"no labelled call was among these recordings, and {survey.overall.found} were found"
    line = f"segment F1 {stated('segment_f1')}, event F1 {stated('event_f1')}"
    if survey.tells_false_alarms:
        return f"{line}, {survey.overall.false_alarms_an_hour:.0f} false alarms an hour"
    return f"{line}, in labelled time alone: a survey will have more false alarms"


def other_tables(record: Record) -> list[Table]:
    """By branch, stage or view, and by tag, where a run has those."""
    tables: list[Table] = []
    if not is_about_clips(record):
        return tables
    if record.parts:
        more = record.description.part_columns
        rows: list[list[object]] = [
            [
                name,
                part["accuracy"],
                part["deviation"],
                *(cells.get(name) for cells in more.values()),
            ]
            for name, part in record.parts.items()
        ]
        tables.append((["Part", "Accuracy %", "± over folds", *more], rows))
    for tag, subsets in record.by.items():
        rows = [
            [name, s["accuracy"], f"{s['log_loss']:.3f}", s["clips"], "yes" if s["seen"] else "no"]
            for name, s in subsets.items()
        ]
        tables.append(
            ([tag.capitalize(), "Accuracy %", "Log loss", "Clips", "Seen in training"], rows)
        )
    return tables


def most_confused(record: Record) -> list[str]:
    """The commonest mistakes, by their share of the true class."""
    mistakes = [
        (count / sum(row), f"{truth} taken for {taken} ({count} of {sum(row)})")
        for truth, row in zip(record.classes, record.confusion, strict=True)
        for taken, count in zip(record.classes, row, strict=True)
        if count and taken != truth
    ]
    return [line for _, line in sorted(mistakes, key=lambda mistake: -mistake[0])[:5]]


def caveat(record: Record) -> str:
    return f" [{'; '.join(record.caveats)}]" if record.caveats else ""


def unshared(scores: Scores) -> str:
    """To follow an accuracy that is inflated by recordings which training also had."""
    if not scores.unshared:
        return ""
    if scores.unshared.accuracy is None:
        return "; every clip shares a recording or a duplicate with training"
    return (
        f"; {scores.unshared.accuracy:.1f}% on the {scores.unshared.clips} clips that share "
        "nothing with training"
    )


def headlines(record: Record) -> list[str]:
    lines = [] if record.clips else ["Accuracy: not measured"]
    for scores, clips, survey in (
        (record, "Accuracy", "Survey"),
        (record.test, "Test set", "Survey of the test set"),
    ):
        if scores and scores.clips and is_about_clips(scores):
            accuracy = f"{scores.accuracy:.1f}% (95% interval {span(scores.intervals.bootstrap)})"
            rest = f"{', on cut clips' if scores.survey else ''}{unshared(scores)}"
            lines.append(f"{clips}: {accuracy}, log loss {scores.log_loss:.3f}{rest}")
        if scores and scores.survey:
            lines.append(f"{survey}: {_survey_line(scores.survey)}")
    return [line + caveat(record) for line in lines]


def remarks(record: Record) -> list[str]:
    if not record.clips:
        return record.notes
    origin, grouped_by = record.split["folds"], record.split["grouped_by"]
    how = {
        "own": f"Folds: {len(record.folds)}, the data's own.",
        "generated": f"Folds: {len(record.folds)}, generated.",
        "none": "A trained model was scored on all of these clips.",
    }[origin]
    if grouped_by:
        how += f" Groups: {record.split['groups']}, from {' and '.join(grouped_by)}."
    pooled = ["Some folds lack classes, so recall is pooled over all folds."]
    is_pooled = record.recall_pooled and is_about_clips(record)
    return [*record.description.lines, how, *record.notes, *(pooled if is_pooled else ())]


def overview(record: Record) -> str:
    parts = [class_table(record), *other_tables(record)] if is_about_clips(record) else []
    parts += [survey_table(record.survey)] if record.survey else []
    tables = [table(*part) for part in parts]
    return "\n\n".join([*tables, "\n".join(map(cell_text, [*remarks(record), *headlines(record)]))])
