"""From folds' scores to the figures and predictions of the results."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from ascgpu.core import __version__
from ascgpu.data.corpus import Corpus
from ascgpu.data.splits.groups import Split
from ascgpu.evaluation.crossval import Calibrator, Outcome
from ascgpu.evaluation.metrics import Trials, log_loss, mean_recall, summary
from ascgpu.evaluation.results import Results, ScoredClip
from ascgpu.evaluation.review import Review
from ascgpu.report.record import FoldScore, Intervals, Scores, Unshared
from ascgpu.runtime import devices
from ascgpu.runtime.session import current
from ascgpu.systems.base import Task

_WORST = 20


def _by_tag(
    task: Task, outcomes: list[Outcome], predicted: np.ndarray, probabilities: np.ndarray
) -> dict[str, Any]:
    """Results by each of the clips' tags, such as their device."""
    scored = np.concatenate([outcome.fold.test for outcome in outcomes])
    truth, tables = task.labels[scored], {}
    for tag in sorted({tag for index in scored for tag in task.clips.items[index].tags}):
        values = np.array([clip.tags.get(tag, "") for clip in task.clips.items])
        seen = np.concatenate(
            [np.isin(values[o.fold.test], values[o.fold.train]) for o in outcomes]
        )
        subsets = {str(value): values[scored] == value for value in np.unique(values[scored])}
        if not seen.all():
            subsets |= {"all seen": seen, "all unseen": ~seen}
        tables[tag] = {
            name: {
                "accuracy": mean_recall(truth[subset], predicted[subset]),
                "log_loss": log_loss(probabilities[subset], truth[subset]),
                "clips": int(subset.sum()),
                "seen": bool(seen[subset].all()),
            }
            for name, subset in subsets.items()
            if subset.any()
        }
    return tables


def _parts(outcomes: list[Outcome]) -> dict[str, dict[str, float]]:
    by_fold = {n: [o.parts[n] for o in outcomes if n in o.parts] for n in outcomes[0].parts}
    return {
        name: {
            "accuracy": float(np.mean(folds)),
            "deviation": float(np.std(folds, ddof=len(folds) > 1)),
        }
        for name, folds in by_fold.items()
    }


def _unshared(shared: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> Unshared | None:
    if not shared.any():
        return None
    accuracy = None if shared.all() else mean_recall(truth[~shared], predicted[~shared])
    return Unshared(int((~shared).sum()), accuracy)


def scores_of(
    task: Task, split: Split, outcomes: list[Outcome], calibrations: Sequence[Calibrator]
) -> tuple[Scores, list[ScoredClip]]:
    if not outcomes:
        return Scores.unmeasured(), []
    scored = np.concatenate([outcome.fold.test for outcome in outcomes])
    folds = np.repeat(np.arange(len(outcomes)), [len(outcome.fold.test) for outcome in outcomes])
    truth = task.labels[scored]
    predicted = np.concatenate([outcome.scores.argmax(1) for outcome in outcomes])
    known = np.concatenate([c(o.scores) for c, o in zip(calibrations, outcomes, strict=True)])
    probabilities = np.pad(known, ((0, 0), (0, len(task.classes) - known.shape[1])))
    predictions = [
        ScoredClip(
            path=task.clips.items[index].name,
            label=task.clips.items[index].label,
            predicted=task.classes[guess],
            probability=round(float(row[guess]), 4),
            fold=outcomes[fold].fold.name,
            group=split.group_names[index],
        )
        for index, guess, row, fold in zip(scored, predicted, probabilities, folds, strict=True)
    ]
    mistakes = sorted(
        (p for p in predictions if p.label != p.predicted), key=lambda p: -p.probability
    )
    figures = summary(
        Trials(truth, folds, task.groups[scored]), predicted, probabilities, task.classes
    )
    shared = np.concatenate([split.shared[outcome.fold.name] for outcome in outcomes])
    figures["intervals"] = Intervals(**figures["intervals"])
    scores = Scores(
        **figures,
        parts=_parts(outcomes),
        by=_by_tag(task, outcomes, predicted, probabilities),
        worst_mistakes=[
            {name: getattr(clip, name) for name in ("path", "label", "predicted", "probability")}
            for clip in mistakes[:_WORST]
        ],
        folds=[
            FoldScore(
                outcome.fold.name,
                mean_recall(truth[folds == fold], predicted[folds == fold]),
                len(outcome.fold.train),
                len(outcome.fold.test),
                outcome.parts,
                outcome.details,
            )
            for fold, outcome in enumerate(outcomes)
        ],
        unshared=_unshared(shared, truth, predicted),
    )
    return scores, predictions


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "torchaudio", "numpy", "soundfile")}
    return {"ascgpu": __version__, "python": platform.python_version(), **libraries}


def results_of(
    corpus: Corpus,
    task: Task,
    split: Split,
    scores: Scores,
    predictions: list[ScoredClip],
    config: dict[str, Any],
) -> Results:
    session, settings = current(), corpus.settings
    review = Review.of(
        [clip for clip in task.clips.items if not clip.held_out],
        {clip.path: clip for clip in predictions[: scores.clips]},
        settings.report_audio and settings.input == "audio",
    )
    return Results(
        **vars(scores),
        predictions=predictions,
        review=review,
        caveats=split.caveats,
        notes=[*corpus.notes, *split.notes],
        classes=list(task.classes),
        split=split.summary,
        source=vars(corpus.source),
        skipped=dict(sorted(corpus.failures.items())),
        seconds={stage: round(seconds, 3) for stage, seconds in session.seconds.items()},
        config=config,
        versions=versions(),
        device=devices.name_of(session.device),
    )
