"""Our own two tables: every system on one data set, and what each view adds to the ensemble."""

from collections.abc import Callable
from statistics import mean

from ascgpu.evaluation.results import Results
from ascgpu.report import charts, text
from ascgpu.systems import Auto, Ensemble, Fusion, Gmm, Hierarchy, Mlp, Svm
from ascgpu.systems.base import System
from experiments.papers.study import Study

_SEEDS = 0, 1, 2


def _every_system(study: Study) -> dict[str, System]:
    return {
        "gmm": Gmm(),
        "gmm, auto_db": Gmm(clusters=Auto()),
        "gmm, auto_db, clip means, mixture": Gmm(clusters=Auto(unit="clip", decision="mixture")),
        "svm": Svm(),
        "mlp": Mlp(),
        "fusion": Fusion(),
        "hierarchy of svm": Hierarchy(inner=Svm(), groups=study.class_groups),
        "hierarchy of fusion": Hierarchy(groups=study.class_groups),
        "ensemble": Ensemble(),
    }


def _runs(study: Study, system: System) -> list[Results]:
    return [study.run(system, seed) for seed in _SEEDS]


def _systems(study: Study, item: str) -> None:
    rows: list[list[object]] = []
    spans = {}
    for name, system in _every_system(study).items():
        if name.endswith("fusion") and study.job.data.input != "audio":
            continue  # it needs audio
        runs = _runs(study, system)
        ends = [mean(run.intervals.bootstrap[end] for run in runs) for end in (0, 1)]
        # The first seed may also have had to compute the features.
        seconds = sum(
            time for stage, time in runs[0].seconds.items() if stage not in ("reading", "features")
        )
        error = f"{mean(run.calibration_error for run in runs):.3f}"
        spans[name] = mean(run.accuracy for run in runs), ends[0], ends[1]
        rows.append([name, spans[name][0], text.span(ends), error, seconds])
    title = "Means over three seeds; seconds to train and score the folds, from cached features"
    study.table(item, title, ["System", "Accuracy %", "95% interval", "ECE", "Seconds"], rows)
    title = "\n".join(["Cross-validated accuracy (%), with 95% intervals", *study.caveats()])
    study.figure(item, charts.bars(title, [*spans], {"": [*spans.values()]}))


def _views(study: Study, item: str) -> None:
    def accuracy(runs: list[Results], part: str | None = None) -> float:
        return mean(run.parts[part]["accuracy"] if part else run.accuracy for run in runs)

    runs = _runs(study, Ensemble())
    used, rows = Ensemble().used_views, []
    for view in used:
        rows.append(
            [
                view,
                accuracy(runs, view),
                f"{accuracy(runs) - accuracy(runs, f'all but {view}'):+.1f}",
            ]
        )
    for view in "covariance", "supervector":
        more = _runs(study, Ensemble(use=(*used, view)))
        rows.append(
            [
                f"{view} (not in use)",
                accuracy(more, view),
                f"{accuracy(more) - accuracy(runs):+.1f}",
            ]
        )
    study.table(item, "Means over three seeds", ["View", "Alone %", "Adds, in points"], rows)


ITEMS: dict[str, Callable[[Study, str], None]] = {"systems": _systems, "views": _views}
