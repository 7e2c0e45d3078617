"""Results for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from ascgpu.evaluation.results import Results


def table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    """Markdown that also reads well as plain text: the first column left, the rest right."""

    def shown(cell: object) -> str:
        text = "" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)
        return "".join(c if c.isprintable() else " " for c in text).replace("|", "\\|")

    cells = [[shown(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def span(ends: Sequence[float]) -> str:
    return f"{ends[0]:.1f} to {ends[1]:.1f}"


def weights_of(details: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Every fusion weight in a model's details, by the name of its part."""
    for name, member in details.get("members", {}).items():
        yield from weights_of(member, f"{prefix}{name}/")
        if "weights" in details:
            yield prefix + name, details["weights"][name]


def mean_weights(results: Results) -> dict[str, float]:
    folds = [dict(weights_of(fold)) for fold in results["folds"]]
    by_name = {name: [fold[name] for fold in folds if name in fold] for name in folds[0]}
    return {name: sum(own) / len(own) for name, own in by_name.items()}


Table = tuple[list[str], list[list[object]]]


def class_table(results: Results) -> Table:
    header = ["Class", "Recall %", "95% interval"]
    recall, intervals = results["recall"], results["intervals"]["recall"]
    rows: list[list[object]] = [
        [name, recall[name], span(intervals[name])] if name in recall else [name, "untestable", ""]
        for name in results["classes"]
    ]
    if any(count > 1 for fold in results["folds"] for count in fold["clusters"].values()):
        header.append("Clusters by fold")
        for row in rows:
            row.append(
                " ".join(str(fold["clusters"].get(row[0], "-")) for fold in results["folds"])
            )
    if "test" in results:
        header.append("Test set %")
        rows = [[*row, results["test"]["recall"].get(row[0])] for row in rows]
    return header, rows


def other_tables(results: Results) -> list[Table]:
    """By branch or stage, and by device or city, where a run has those."""
    tables: list[Table] = []
    weights = {name: f"{weight:.2f}" for name, weight in mean_weights(results).items()}
    if parts := results["parts"]:
        rows = [[n, own["accuracy"], own["deviation"], weights.get(n)] for n, own in parts.items()]
        tables.append((["Part", "Accuracy %", "± over folds", "Weight"], rows))
    for tag, values in results["by"].items():
        rows = [
            [
                name,
                own["accuracy"],
                f"{own['log_loss']:.3f}",
                own["clips"],
                "yes" if own["seen"] else "no",
            ]
            for name, own in values.items()
        ]
        tables.append(
            ([tag.capitalize(), "Accuracy %", "Log loss", "Clips", "Seen in training"], rows)
        )
    return tables


def caveat(results: Results) -> str:
    return f" [{'; '.join(results['caveats'])}]" if results["caveats"] else ""


def headlines(results: Results) -> list[str]:
    scores = {"Accuracy": results} | ({"Test set": results["test"]} if "test" in results else {})
    return [
        f"{name}: {own['accuracy']:.1f}% (95% interval {span(own['intervals']['bootstrap'])}), "
        f"log loss {own['log_loss']:.3f}{caveat(results)}"
        for name, own in scores.items()
    ]


def remarks(results: Results) -> list[str]:
    split, count = results["split"], len(results["folds"])
    how = f"Folds: {count}, " + ("the data's own." if split["folds"] == "own" else "generated.")
    if split["grouped_by"]:
        how += f" Groups: {split['groups']}, from {' and '.join(split['grouped_by'])}."
    pooled = ["Some folds lack classes, so recall is pooled over all folds."]
    return [how, *results["notes"], *pooled * results["recall_pooled"]]


def overview(results: Results) -> str:
    tables = [table(*own) for own in (class_table(results), *other_tables(results))]
    return "\n\n".join([*tables, "\n".join([*remarks(results), *headlines(results)])])
