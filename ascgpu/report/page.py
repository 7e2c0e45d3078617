"""A run's self-contained page, and its figures as files."""

import json
from functools import cache
from pathlib import Path

import jinja2

from ascgpu.core import files
from ascgpu.evaluation.results import FIGURES, REPORT, Results
from ascgpu.report import charts, text

_NAMES = "recall", "confusion", "ch", "db", "em", "subclasses", "weights", "time"


def subclasses_of(results: Results) -> dict[str, list[dict]]:
    """The final model's or, without one, the first fold's."""
    return results.get("final", results["folds"][0]).get("subclasses", {})


def figures(results: Results) -> dict[str, str]:
    """SVG by name: those that this run has the makings of."""
    folds, recall = results["folds"], results["recall"]
    marked = "".join(f"\n{caveat}" for caveat in results["caveats"])
    spans = [(value, *results["intervals"]["recall"][name]) for name, value in recall.items()]
    found = {
        "recall": charts.bars(f"Recall (%), with 95% intervals{marked}", [*recall], {"": spans}),
        "confusion": charts.confusion(
            f"Confusion: true class (row) by prediction{marked}",
            results["classes"],
            results["confusion"],
        ),
    }
    for index, title in (("ch", "Calinski-Harabasz (highest"), ("db", "Davies-Bouldin (lowest")):
        if searched := [fold for fold in folds if "validity" in fold]:
            having = {c: [f for f in searched if c in f["clusters"]] for c in results["classes"]}
            found[index] = charts.panels(
                f"{title} is best) against k: a line for each fold, a dot at the count used",
                {name: [f["validity"][index][name] for f in own] for name, own in having.items()},
                searched[0]["validity"]["k"][0],
                {name: [f["clusters"][name] for f in own] for name, own in having.items()},
            )
    if any("em" in fold for fold in folds):
        curves = {
            c: [f["em"][c] for f in folds if c in f.get("em", {})] for c in results["classes"]
        }
        found["em"] = charts.panels(
            "EM: mean log-likelihood by iteration, in each fold\n"
            "a step down is where a large class goes from a sample to all its frames",
            curves,
            1,
        )
    if subclasses := subclasses_of(results):
        sizes = {name: [one["frames"] for one in own] for name, own in subclasses.items()}
        found["subclasses"] = charts.shares("Subclasses, by share of their class's frames", sizes)
    if weights := text.mean_weights(results):
        title = f"Fusion weights, mean over folds{marked}"
        found["weights"] = charts.bars(title, [*weights], {"": [*weights.values()]}, 2)
    seconds = results["seconds"]
    return found | {
        "time": charts.bars("Seconds by stage", [*seconds], {"": [*seconds.values()]}, 2)
    }


@cache
def _template() -> jinja2.Template:
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)


def write_report(results: Results, folder: Path) -> None:
    drawn = figures(results)
    for name in _NAMES:
        path = folder / FIGURES / f"{name}.svg"
        if name in drawn:
            files.write(path, drawn[name])
        else:
            path.unlink(missing_ok=True)  # an overwritten run's
    page = _template().render(
        results=results,
        figures=drawn,
        text=text,
        subclasses=subclasses_of(results),
        settings=json.dumps(results["config"], indent=2, ensure_ascii=False),
    )
    files.write(folder / REPORT, page)
