"""The fusion report's Tables 2 and 3, Figure 3 and evaluation result, under both protocols."""

from collections.abc import Callable
from functools import partial
from statistics import stdev

from ascgpu.evaluation.results import Results
from ascgpu.report import charts, text
from ascgpu.systems import Fusion, Hierarchy, Mlp
from experiments.papers.study import PUBLISHED, Study

_HONEST, _REPORTS = "Weights from inner folds", "The report's protocol, optimistic"


def _run(study: Study, system: str, protocol: str = _HONEST) -> Results:
    fusion = Fusion(optimistic=protocol == _REPORTS)
    hierarchy = Hierarchy(inner=fusion, groups=study.class_groups)
    return study.run({"fusion": fusion, "hierarchy": hierarchy, "mlp": Mlp()}[system])


def _parts(results: Results, system: str) -> dict[str, str]:
    figures = {name: (part["accuracy"], part["deviation"]) for name, part in results.parts.items()}
    if system == "fusion":
        folds = [fold.accuracy for fold in results.folds]
        figures["fused"] = results.accuracy, stdev(folds) if len(folds) > 1 else 0
    return {name: f"{accuracy:.1f} ± {spread:.1f}" for name, (accuracy, spread) in figures.items()}


def _parts_table(system: str, study: Study, item: str) -> None:
    honest, optimistic = (
        _parts(_run(study, system, protocol), system) for protocol in (_HONEST, _REPORTS)
    )
    theirs = PUBLISHED["report"]["parts"]
    rows = [
        # Mono data has no channels: it is set beside the report's first.
        [
            name,
            honest[name],
            optimistic[name],
            *(theirs.get(name) or theirs.get(f"left/{name}", [None] * 2)),
        ]
        for name in honest
    ]
    header = ["Part", _HONEST, _REPORTS, "Report, TUT 2016", "Report, TUT 2017"]
    study.table(item, f"Accuracy (%) of the {system}, ± its deviation over folds", header, rows)


def _confusions(study: Study, item: str) -> None:
    for system, part in ("fusion", "fused"), ("hierarchy", "stage 2"):
        results = _run(study, system)
        published = PUBLISHED["report"]["parts"][part][1]
        title = [
            f"{system}: {results.accuracy:.1f}% (the report, optimistic, on TUT 2017: {published}%)"
        ]
        title += ["true class (row) by prediction", *results.caveats]
        study.figure(
            f"{item}-{system}",
            charts.confusion("\n".join(title), results.classes, results.confusion),
        )


def _evaluation(study: Study, item: str) -> None:
    study.require_test_set()

    def cell(system: str, protocol: str) -> str:
        test = _run(study, system, protocol).test
        assert test
        return f"{test.accuracy:.1f} ({text.span(test.intervals.binomial)})"

    rows = [
        [
            system,
            cell(system, _HONEST),
            None if system == "mlp" else cell(system, _REPORTS),
            published,
        ]
        for system, published in PUBLISHED["report"]["evaluation"].items()
    ]
    title = "Accuracy (%) on the evaluation set, with the challenge's 95% interval"
    study.table(item, title, ["System", _HONEST, _REPORTS, "Report, TUT 2017"], rows)


ITEMS: dict[str, Callable[[Study, str], None]] = {
    "table2": partial(_parts_table, "fusion"),
    "table3": partial(_parts_table, "hierarchy"),
    "figure3": _confusions,
    "evaluation": _evaluation,
}
