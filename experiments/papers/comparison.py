"""Our own two tables: every system on one data set, and what each view adds to the ensemble."""

from collections.abc import Callable
from statistics import mean

from ascgpu.evaluation.results import Results
from ascgpu.report import charts, text
from ascgpu.systems import Auto, Ensemble, Fusion, Gmm, Hierarchy, Mlp, Svm
from ascgpu.systems.base import System
from ascgpu.systems.ensemble import STANDARD_VIEWS
from experiments.papers.study import Study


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
    return [study.run(system, seed) for seed in study.seeds]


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
    title = f"Means over {len(study.seeds)} seed(s); seconds to train and score the folds, from cached features"
    study.table(item, title, ["System", "Accuracy %", "95% interval", "ECE", "Seconds"], rows)
    title = "\n".join(["Cross-validated accuracy (%), with 95% intervals", *study.caveats()])
    study.figure(item, charts.bars(title, [*spans], {"": [*spans.values()]}))


def _views(study: Study, item: str) -> None:
    """The views share a kernel, so each row is a run of its own."""
    variants = {
        f"without {name}": Ensemble(use=tuple(n for n in STANDARD_VIEWS if n != name))
        for name in STANDARD_VIEWS
    }
    variants |= {
        f"with {name}": Ensemble(use=(*STANDARD_VIEWS, name)) for name in ("fisher", "ivector")
    }
    variants["without copies"] = Ensemble(copies=0)
    whole = study.run(Ensemble()).accuracy
    rows: list[list[object]] = [
        [name, f"{study.run(system).accuracy - whole:+.1f}"] for name, system in variants.items()
    ]
    study.table(item, f"Change from the ensemble's {whole:.1f}%", ["Ensemble", "Points"], rows)


ITEMS: dict[str, Callable[[Study, str], None]] = {"systems": _systems, "views": _views}
