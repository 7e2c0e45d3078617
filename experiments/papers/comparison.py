"""Our own two tables: every system on one data set, and what each view adds to the ensemble."""

from collections.abc import Callable
from statistics import mean

from ascgpu.evaluation.results import Results
from ascgpu.report import charts, text
from experiments.papers.study import Study

_SEEDS = 0, 1, 2
_SYSTEMS = {
    "gmm": [],
    "gmm, auto_db": ["+clusters=auto_db"],
    "gmm, auto_db, clip means, mixture": [
        "+clusters=auto_db",
        "clusters.unit=clip",
        "clusters.decision=mixture",
    ],
    "svm": ["system=svm"],
    "mlp": ["system=mlp"],
    "fusion": ["system=fusion"],
    "hierarchy of svm": ["system=hierarchy", "system@system.inner=svm"],
    "hierarchy of fusion": ["system=hierarchy"],
    "ensemble": ["system=ensemble"],
}


def _runs(study: Study, settings: list[str]) -> list[Results]:
    ignoring = () if "system=hierarchy" in settings else ("system.groups",)
    return [study.run(*settings, f"seed={seed}", ignoring=ignoring) for seed in _SEEDS]


def _systems(study: Study, item: str) -> None:
    rows: list[list[object]] = []
    spans = {}
    for name, settings in _SYSTEMS.items():
        if name.endswith("fusion") and "data.input=logmel" in study.settings:
            continue  # it needs audio
        runs = _runs(study, settings)
        ends = [mean(run["intervals"]["bootstrap"][end] for run in runs) for end in (0, 1)]
        # The first seed may also have had to compute the features.
        seconds = sum(
            own for stage, own in runs[0]["seconds"].items() if stage not in ("reading", "features")
        )
        error = f"{mean(run['calibration_error'] for run in runs):.3f}"
        spans[name] = mean(run["accuracy"] for run in runs), ends[0], ends[1]
        rows.append([name, spans[name][0], text.span(ends), error, seconds])
    title = "Means over three seeds; seconds to train and score the folds, from cached features"
    study.table(item, title, ["System", "Accuracy %", "95% interval", "ECE", "Seconds"], rows)
    title = "\n".join(["Cross-validated accuracy (%), with 95% intervals", *study.caveats()])
    study.figure(item, charts.bars(title, [*spans], {"": [*spans.values()]}))


def _views(study: Study, item: str) -> None:
    def accuracy(runs: list[Results], part: str | None = None) -> float:
        return mean((run["parts"][part] if part else run)["accuracy"] for run in runs)

    runs = _runs(study, ["system=ensemble"])
    used, rows = runs[0]["config"]["system"]["use"], []
    for view in used:
        rows.append(
            [
                view,
                accuracy(runs, view),
                f"{accuracy(runs) - accuracy(runs, f'all but {view}'):+.1f}",
            ]
        )
    for view in "covariance", "supervector":
        more = _runs(study, ["system=ensemble", f"system.use=[{','.join([*used, view])}]"])
        rows.append(
            [
                f"{view} (not in use)",
                accuracy(more, view),
                f"{accuracy(more) - accuracy(runs):+.1f}",
            ]
        )
    study.table(item, "Means over three seeds", ["View", "Alone %", "Adds, in points"], rows)


ITEMS: dict[str, Callable[[Study, str], None]] = {"systems": _systems, "views": _views}
