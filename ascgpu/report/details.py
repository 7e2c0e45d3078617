"""Figures of the details that a model gives of itself. Each is drawn if its detail is present."""

from typing import Any

from ascgpu.report import charts, text
from ascgpu.report.record import Record

_INDICES = {"ch": "Calinski-Harabasz (highest is best)", "db": "Davies-Bouldin (lowest is best)"}
NAMES = *_INDICES, "em", "subclasses", "weights"


def subclasses_of(record: Record) -> dict[str, list[dict[str, Any]]]:
    """The final model's or, without one, the first fold's."""
    return (record.final or record.folds[0].details).get("subclasses", {})


def _validity(record: Record) -> dict[str, str]:
    searched = [fold.details for fold in record.folds if "validity" in fold.details]
    folds_of = {name: [f for f in searched if name in f["clusters"]] for name in record.classes}
    return {
        index: charts.panels(
            f"{title} against k: a line for each fold, a dot at the count used",
            {name: [f["validity"][index][name] for f in folds] for name, folds in folds_of.items()},
            searched[0]["validity"]["k"][0],
            {name: [f["clusters"][name] for f in folds] for name, folds in folds_of.items()},
        )
        for index, title in _INDICES.items()
        if searched
    }


def figures(record: Record, caveats: str) -> dict[str, str]:
    """SVG by name."""
    drawn = _validity(record)
    if curves := [fold.details["em"] for fold in record.folds if "em" in fold.details]:
        drawn["em"] = charts.panels(
            "EM: mean log-likelihood by iteration, in each fold\n"
            "a step down is where a large class goes from a sample to all its frames",
            {name: [fold[name] for fold in curves if name in fold] for name in record.classes},
            1,
        )
    if subclasses := subclasses_of(record):
        sizes = {name: [one["frames"] for one in some] for name, some in subclasses.items()}
        drawn["subclasses"] = charts.shares("Subclasses, by share of their class's frames", sizes)
    if weights := text.mean_weights(record):
        title = f"Fusion weights, mean over folds{caveats}"
        drawn["weights"] = charts.bars(title, [*weights], {"": [*weights.values()]}, 2)
    return drawn
