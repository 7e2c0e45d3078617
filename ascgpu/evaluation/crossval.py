"""Training and scoring each fold, and the final model."""

import json
from dataclasses import dataclass, field, replace

import numpy as np

from ascgpu.core.errors import UserError
from ascgpu.data.splits import Fold
from ascgpu.evaluation.metrics import mean_recall
from ascgpu.runtime.console import say
from ascgpu.runtime.store import Store, digest
from ascgpu.systems.base import Details, Model, System, Task, fit
from ascgpu.systems.calibration import Calibration

_INNER_FOLDS = 3


@dataclass(frozen=True)
class Outcome:
    fold: Fold
    scores: np.ndarray  # [test clips, classes]
    details: Details
    parts: dict[str, float]  # the accuracy of each branch or stage


def train_fold(system: System, task: Task, fold: Fold) -> Model:
    """The one place where a fold's clips reach a system."""
    peek = task.select(fold.test) if system.is_optimistic else None
    return fit(system, replace(task.select(fold.train), peek=peek))


def score(model: Model, task: Task, fold: Fold) -> Outcome:
    test = task.select(fold.test)
    with task.watch.stage("scoring"):
        scores = model.score(test.clips).double().cpu().numpy()
        verdicts = model.verdicts(test.clips, test.labels)
    if scores.shape != (len(fold.test), len(task.classes)) or not np.isfinite(scores).all():
        raise UserError(
            f"{type(model).__name__}.score must give finite [{len(fold.test)}, "
            f"{len(task.classes)}] scores; got {list(scores.shape)}, "
            f"from {scores.min()} to {scores.max()}."
        )
    parts = {name: mean_recall(*pair) for name, pair in verdicts.items()}
    return Outcome(fold, scores, model.details, parts)


@dataclass(frozen=True)
class CrossValidation:
    """Finished folds wait in the cache until the run is complete, in case it is killed."""

    system: System
    task: Task
    store: Store
    fingerprint: str
    keys: list[str] = field(default_factory=list)

    def run(self, fold: Fold) -> Outcome:
        self.keys.append(key := digest(self.fingerprint, fold.name))
        if kept := self.store.get("folds", key):
            outcome = Outcome(fold, kept["scores"], *json.loads(kept["rest"].tobytes()))
        else:
            with self.task.watch.stage("training"):
                outcome = score(train_fold(self.system, self.task, fold), self.task, fold)
            rest = np.frombuffer(json.dumps([outcome.details, outcome.parts]).encode(), np.uint8)
            self.store.put("folds", key, {"scores": outcome.scores, "rest": rest})
        accuracy = mean_recall(self.task.labels[fold.test], outcome.scores.argmax(1))
        say(f"Fold {fold.name}: {accuracy:.1f}%" + (" (from an unfinished run)" if kept else ""))
        return outcome

    def calibrate(self, outcomes: list[Outcome], without: np.ndarray | None = None) -> Calibration:
        """From these folds' scores, leaving out some clips."""
        clips = np.array([clip for outcome in outcomes for clip in outcome.fold.test], int)
        scores = np.array([row for outcome in outcomes for row in outcome.scores])
        kept = ~np.isin(clips, [] if without is None else without)
        return Calibration.of(scores[kept], self.task.labels[clips[kept]])

    def calibration_for(self, outcome: Outcome, outcomes: list[Outcome]) -> Calibration:
        """From the other folds or, if there are none, from inner folds of the training clips."""
        if len(outcomes) == 1:
            train = outcome.fold.train
            inner = self.task.select(train).inner_folds(_INNER_FOLDS)
            name = f"{outcome.fold.name}, calibration "
            outcomes = [self.run(Fold(name + f.name, train[f.train], train[f.test])) for f in inner]
        return self.calibrate(outcomes, outcome.fold.test)

    def forget(self) -> None:
        for key in self.keys:
            self.store.path("folds", key).unlink(missing_ok=True)
