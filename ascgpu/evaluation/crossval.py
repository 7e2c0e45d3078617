"""Training and scoring each fold, and calibrating on the scores."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from ascgpu.core.errors import UserError
from ascgpu.core.frames import download
from ascgpu.data.splits.folds import Fold
from ascgpu.evaluation.metrics import mean_recall
from ascgpu.runtime.console import log
from ascgpu.runtime.session import current, stage
from ascgpu.runtime.store import digest
from ascgpu.systems.base import Details, Model, OptimisticTask, System, Task, fit
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.tiled import fit_tiled

_INNER_FOLDS = 3


@dataclass(frozen=True)
class Outcome:
    fold: Fold
    scores: np.ndarray  # [test clips, classes]
    details: Details
    parts: dict[str, float]  # the accuracy of each branch, stage or view
    novelty: list[float]  # of each test clip, if the model tells it


def train_fold(system: System, task: Task, fold: Fold, earlier: tuple[Details, ...] = ()) -> Model:
    """The one place where a fold's clips reach a system.

    `earlier` is for the final model: what each fold found. That model sees no test clips.
    """
    training = task.training_for(fold)
    if system.is_optimistic:
        training = OptimisticTask.of(training, None if earlier else task.select(fold.test), earlier)
    with stage("training"), torch.random.fork_rng([task.device] * (task.device.type == "cuda")):
        # A plugin that draws from torch's own generators then repeats itself too.
        torch.default_generator.manual_seed(task.seed)
        if task.device.type == "cuda":
            torch.cuda.default_generators[task.device.index].manual_seed(task.seed)
        return fit_tiled(system, training, fold.tile) if fold.tile else fit(system, training)


@torch.no_grad()
def score(model: Model, task: Task, fold: Fold, classes: int) -> Outcome:
    """The model knows the first `classes` of the task's."""
    test = task.select(fold.test)
    with stage("scoring"):
        assessment = model.assess(test.clips)
        novelty = [] if assessment.novelty is None else [assessment.novelty.contiguous()]
        choices = [part.scores.argmax(1) for part in assessment.parts.values()]
        scores, *arrays = download([assessment.scores.double().contiguous(), *choices, *novelty])
    if scores.shape != (len(fold.test), classes) or not np.isfinite(scores).all():
        raise UserError(
            f"{type(model).__name__}.score must give finite [{len(fold.test)}, {classes}] scores; "
            f"got {list(scores.shape)}, from {scores.min()} to {scores.max()}."
        )
    known = test.labels < classes
    accuracies = {
        name: mean_recall(part.labels[test.labels[known]], chosen[known])
        for (name, part), chosen in zip(assessment.parts.items(), arrays, strict=False)
        if known.any()
    }
    return Outcome(fold, scores, model.details, accuracies, arrays[-1].tolist() if novelty else [])


@dataclass(frozen=True)
class CrossValidation:
    system: System
    task: Task
    # With a key for the whole run, finished folds wait in the cache in case it is killed.
    run_key: str | None = None
    check_model: Callable[[Model], None] | None = None  # so that a fault shows after one fold
    _kept: list[str] = field(default_factory=list)

    def _trained_and_scored(self, fold: Fold) -> Outcome:
        model = train_fold(self.system, self.task, fold)
        if self.check_model:
            self.check_model(model)
        return score(model, self.task, fold, len(self.task.classes))

    def run(self, fold: Fold) -> Outcome:
        store, key = current().store if self.run_key else None, digest(self.run_key, fold.name)
        self._kept.append(key)
        if kept := store and store.get("folds", key):
            outcome = Outcome(fold, kept["scores"], *json.loads(kept["rest"].tobytes()))
        else:
            outcome = self._trained_and_scored(fold)
            if store:
                rest = json.dumps([outcome.details, outcome.parts, outcome.novelty]).encode()
                entry = {"scores": outcome.scores, "rest": np.frombuffer(rest, np.uint8)}
                store.put("folds", key, entry)
        accuracy = mean_recall(self.task.labels[fold.test], outcome.scores.argmax(1))
        log.info(f"Fold {fold.name}: {accuracy:.1f}%" + " (from an unfinished run)" * bool(kept))
        return outcome

    def held_out(
        self, outcomes: list[Outcome], without: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """These folds' scores [N, classes] and true labels [N], leaving out some clips."""
        clips = np.array([clip for outcome in outcomes for clip in outcome.fold.test], int)
        scores = np.array([row for outcome in outcomes for row in outcome.scores])
        kept = ~np.isin(clips, [] if without is None else without)
        return scores[kept], self.task.labels[clips[kept]]

    def calibrate(self, outcomes: list[Outcome], without: np.ndarray | None = None) -> Calibration:
        with stage("calibration"):
            return Calibration.of(*self.held_out(outcomes, without))

    def calibration_for(self, outcome: Outcome, outcomes: list[Outcome]) -> Calibration:
        """From the other folds or, if there are none, from inner folds of the training clips."""
        if len(outcomes) == 1:
            fold, task = outcome.fold, self.task.training_for(outcome.fold)
            outcomes = [
                self.run(
                    Fold(
                        f"{fold.name}, calibration {inner.name}",
                        fold.train[inner.train],
                        fold.train[inner.test],
                        task.groups[inner.train],
                        fold.tile,
                    )
                )
                for inner in task.inner_folds(_INNER_FOLDS)
            ]
        return self.calibrate(outcomes, outcome.fold.test)

    def forget(self) -> None:
        """Drop the kept folds, once the run's results are safe."""
        if self.run_key and (store := current().store):
            for key in self._kept:
                store.remove("folds", key)
