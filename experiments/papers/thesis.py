"""The thesis's Tables 4.1 to 4.11 and Figures 4.1 to 4.3."""

from collections.abc import Callable
from functools import partial
from statistics import mean

from ascgpu.evaluation.results import Results
from ascgpu.report import charts
from ascgpu.systems import Auto, Fixed, Gmm, Manual
from experiments.papers.study import PUBLISHED, Study

OVERALL = "Overall"
Column = dict[str, float]  # recall by class, then overall

SWEEP = {"k1x16": (1, 16)} | {f"k{k}x{n}": (k, n) for k in (2, 3, 5, 10) for n in (8, 16)}
AUTOMATIC = {
    "ch": ("CH", Auto(index="ch")),
    "db": ("DB, standardised", Auto(index="db")),
    "db_unscaled": ("DB, unscaled", Auto(index="db", scaled=False)),
}
SIXTEEN = [name for name, (_, components) in SWEEP.items() if components == 16]


def _title(name: str) -> str:
    if name == "manual":
        return "Manual"
    return AUTOMATIC[name][0] if name in AUTOMATIC else "{} × {}".format(*SWEEP[name])


def _run(study: Study, name: str) -> Results:
    if name in AUTOMATIC:
        return study.run(Gmm(clusters=AUTOMATIC[name][1]))
    k, components = SWEEP[name]
    return study.run(Gmm(clusters=Fixed(k=k), components=components))


def _choices(study: Study) -> dict[str, str]:
    """The manual procedure: for each class, the run of the sweep that recalls it best."""
    recalls = {name: _run(study, name).recall for name in SWEEP}
    return {label: max(SWEEP, key=lambda n: recalls[n][label]) for label in recalls["k1x16"]}


def _manual(study: Study, part: str) -> Results:
    """One classifier with those choices. On the evaluation set the thesis keeps 16 components."""
    entries = []
    for label, name in _choices(study).items():
        k, components = SWEEP[name]
        entries.append((label, k, components if part == "development" else 16))
    return study.run(Gmm(clusters=Manual(counts=tuple(entries), optimistic=True)))


def _ours(study: Study, name: str, part: str) -> Column:
    if part == "evaluation":
        study.require_test_set()
    results = _manual(study, part) if name == "manual" else _run(study, name)
    scored = results.test if part == "evaluation" and results.test else results
    return scored.recall | {OVERALL: scored.accuracy}


def _published(name: str, part: str) -> Column:
    figures = PUBLISHED["thesis"][part][name.removesuffix("_unscaled")]
    return dict(zip([*PUBLISHED["classes"], OVERALL], figures, strict=True))


def _beside(study: Study, name: str, part: str) -> dict[str, str]:
    theirs = _published(name, part)
    return {
        label: f"{value:.1f}" + (f" ({theirs[label]})" if label in theirs else "")
        for label, value in _ours(study, name, part).items()
    }


def _write(study: Study, item: str, title: str, columns: dict[str, dict[str, str]]) -> None:
    labels = next(iter(columns.values()))
    rows: list[list[object]] = [
        [label, *(column.get(label) for column in columns.values())] for label in labels
    ]
    study.table(item, f"{title}; the thesis's on TUT 2016 in brackets", ["Class", *columns], rows)


def _recalls(names: list[str], part: str, study: Study, item: str) -> None:
    columns = {_title(name): _beside(study, name, part) for name in names}
    by = " by clusters × components" * (names[0] in SWEEP)
    _write(study, item, f"Recall (%){by}, {part} set", columns)


def _manual_table(part: str, study: Study, item: str) -> None:
    baseline, choices = _beside(study, "k1x16", part), _choices(study)
    if part == "evaluation":
        choices = {label: f"k{SWEEP[name][0]}x16" for label, name in choices.items()}
    joined = {label: _ours(study, name, part).get(label) for label, name in choices.items()}
    best = {label: value for label, value in joined.items() if value is not None}
    theirs = _published("manual", part)
    optimistic = ", optimistic" * (part == "development")
    columns = {
        "Baseline": baseline,
        "Choice": {label: _title(name) for label, name in choices.items()},
        f"Joined from different runs{optimistic}": {
            label: f"{value:.1f}" + (f" ({theirs[label]})" if label in theirs else "")
            for label, value in (best | {OVERALL: mean(best.values())}).items()
        },
        f"One classifier{optimistic}": {
            k: f"{v:.1f}" for k, v in _ours(study, "manual", part).items()
        },
    }
    _write(study, item, f"Recall (%) with each class's best count, {part} set", columns)


def _counts(names: list[str], study: Study, item: str) -> None:
    theirs = dict(zip(PUBLISHED["classes"], PUBLISHED["thesis"]["counts"][names[0]], strict=True))
    columns = {}
    for name in names:
        results = _run(study, name)
        columns[_title(name)] = {
            label: " ".join(str(fold.clusters.get(label, "-")) for fold in results.folds)
            + (f" ({theirs[label]})" if label in theirs else "")
            for label in results.classes
        }
    _write(study, item, "Clusters chosen in each fold", columns)


_METHODS = [*SIXTEEN, *AUTOMATIC, "manual"]


def _methods_table(study: Study, item: str) -> None:
    overall = {_title(name): _beside(study, name, "evaluation")[OVERALL] for name in _METHODS}
    title = "Accuracy (%) on the evaluation set; the thesis's on TUT 2016 in brackets"
    study.table(item, title, ["Method", "Accuracy"], [[*row] for row in overall.items()])


def _methods_figure(study: Study, item: str) -> None:
    series = {
        "ours": [_ours(study, name, "evaluation")[OVERALL] for name in _METHODS],
        "thesis, on TUT 2016": [_published(name, "evaluation")[OVERALL] for name in _METHODS],
    }
    title = "\n".join(["Accuracy (%) on the evaluation set", *study.caveats()])
    study.figure(item, charts.bars(title, [*map(_title, _METHODS)], series))


def _manual_figure(part: str, study: Study, item: str) -> None:
    columns = {
        "baseline": _ours(study, "k1x16", part),
        "thesis": _published("k1x16", part),
        "manual, one classifier": _ours(study, "manual", part),
        "thesis, joined runs": _published("manual", part),
    }
    title = [f"Recall (%) with each class's best count, {part} set", *study.caveats()]
    title += ["manual counts are optimistic: chosen on these folds"] * (part == "development")
    labels = list(columns["baseline"])
    series = {name: [column.get(label) for label in labels] for name, column in columns.items()}
    study.figure(item, charts.bars("\n".join(title), labels, series))


ITEMS: dict[str, Callable[[Study, str], None]] = {
    "table4.1": partial(_recalls, list(SWEEP), "development"),
    "table4.2": partial(_manual_table, "development"),
    "table4.3": partial(_counts, ["ch"]),
    "table4.4": partial(_counts, ["db", "db_unscaled"]),
    "table4.5": partial(_recalls, ["ch"], "development"),
    "table4.6": partial(_recalls, ["db", "db_unscaled"], "development"),
    "table4.7": partial(_recalls, SIXTEEN, "evaluation"),
    "table4.8": partial(_manual_table, "evaluation"),
    "table4.9": partial(_recalls, ["ch"], "evaluation"),
    "table4.10": partial(_recalls, ["db", "db_unscaled"], "evaluation"),
    "table4.11": _methods_table,
    "figure4.1": partial(_manual_figure, "development"),
    "figure4.2": partial(_manual_figure, "evaluation"),
    "figure4.3": _methods_figure,
}
