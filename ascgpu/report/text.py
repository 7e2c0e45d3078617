"""Results as tables and lines of text."""

from collections.abc import Sequence
from typing import Any

from ascgpu.report.details import Table
from ascgpu.report.record import Record, Scores


def cell_text(cell: object) -> str:
    text = "" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)
    return "".join(c if c.isprintable() else " " for c in text)


def table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """Markdown that also reads well as plain text: the first column left, the rest right."""
    cells = [[cell_text(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells]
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


def other_tables(record: Record) -> list[Table]:
    """By branch, stage or view, and by tag, where a run has those."""
    tables: list[Table] = []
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
    parts = {"Accuracy": record} | ({"Test set": record.test} if record.test else {})
    return [
        f"{name}: {scores.accuracy:.1f}% (95% interval {span(scores.intervals.bootstrap)}), "
        f"log loss {scores.log_loss:.3f}{unshared(scores)}{caveat(record)}"
        if scores.clips
        else f"{name}: not measured{caveat(record)}"
        for name, scores in parts.items()
    ]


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
    return [*record.description.lines, how, *record.notes, *pooled * record.recall_pooled]


def overview(record: Record) -> str:
    tables = [table(*parts) for parts in (class_table(record), *other_tables(record))]
    return "\n\n".join([*tables, "\n".join(map(cell_text, [*remarks(record), *headlines(record)]))])
