"""From folds' scores to the figures and rows of the results."""

from typing import Any

import numpy as np

from ascgpu.evaluation.crossval import Outcome
from ascgpu.evaluation.dataset import Dataset
from ascgpu.evaluation.metrics import Trials, log_loss, mean_recall, summary
from ascgpu.systems.calibration import Calibration

COLUMNS = "path", "label", "predicted", "probability", "fold", "group", "caveats"
_WORST = 20


def _by_tag(
    dataset: Dataset, outcomes: list[Outcome], predicted: np.ndarray, chances: np.ndarray
) -> dict[str, Any]:
    """Results by device and by city, where clips have such tags."""
    scored = np.concatenate([outcome.fold.test for outcome in outcomes])
    truth, found = dataset.task.labels[scored], {}
    for tag in sorted({tag for index in scored for tag in dataset.clips[index].tags}):
        values = np.array([clip.tags.get(tag, "") for clip in dataset.clips])
        seen = np.concatenate(
            [np.isin(values[o.fold.test], values[o.fold.train]) for o in outcomes]
        )
        subsets = {str(value): values[scored] == value for value in np.unique(values[scored])}
        if not seen.all():
            subsets |= {"all seen": seen, "all unseen": ~seen}
        found[tag] = {
            name: {
                "accuracy": mean_recall(truth[own], predicted[own]),
                "log_loss": log_loss(chances[own], truth[own]),
                "clips": int(own.sum()),
                "seen": bool(seen[own].all()),
            }
            for name, own in subsets.items()
            if own.any()
        }
    return found


def evaluate(
    dataset: Dataset, outcomes: list[Outcome], calibrations: list[Calibration]
) -> tuple[dict[str, Any], list[list[Any]]]:
    """The figures, and a row of `COLUMNS` for each scored clip."""
    task = dataset.task
    scored = np.concatenate([outcome.fold.test for outcome in outcomes])
    folds = np.repeat(np.arange(len(outcomes)), [len(outcome.fold.test) for outcome in outcomes])
    truth = task.labels[scored]
    predicted = np.concatenate([outcome.scores.argmax(1) for outcome in outcomes])
    chances = np.concatenate([own(o.scores) for own, o in zip(calibrations, outcomes, strict=True)])
    rows: list[list[Any]] = [
        [
            *(dataset.clips[index].name, dataset.clips[index].label, task.classes[guess]),
            round(float(own[guess]), 4),
            outcomes[fold].fold.name,
            dataset.clips[task.groups[index]].name,  # a group goes by its first clip
            "; ".join(dataset.caveats),
        ]
        for index, guess, own, fold in zip(scored, predicted, chances, folds, strict=True)
    ]
    mistakes = sorted((row for row in rows if row[1] != row[2]), key=lambda row: -row[3])
    figures = summary(Trials(truth, folds, task.groups[scored]), predicted, chances, task.classes)
    parts = {
        name: [o.parts[name] for o in outcomes if name in o.parts] for name in outcomes[0].parts
    }
    figures["parts"] = {
        name: {"accuracy": float(np.mean(own)), "deviation": float(np.std(own, ddof=len(own) > 1))}
        for name, own in parts.items()
    }
    figures["by"] = _by_tag(dataset, outcomes, predicted, chances)
    figures["worst_mistakes"] = [
        dict(zip(COLUMNS[:4], row, strict=False)) for row in mistakes[:_WORST]
    ]
    figures["folds"] = [
        {
            "name": outcome.fold.name,
            "accuracy": mean_recall(truth[folds == fold], predicted[folds == fold]),
            "train_clips": len(outcome.fold.train),
            "test_clips": len(outcome.fold.test),
            "clusters": {},
            "parts": outcome.parts,
            **outcome.details,
        }
        for fold, outcome in enumerate(outcomes)
    ]
    return figures, rows
