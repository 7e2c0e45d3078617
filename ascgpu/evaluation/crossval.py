"""Training and scoring each fold, and calibrating on the scores."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from ascgpu.core.errors import UserError
from ascgpu.data.splits import Fold
from ascgpu.evaluation.dataset import Dataset
from ascgpu.evaluation.metrics import mean_recall
from ascgpu.runtime.console import log
from ascgpu.runtime.session import current, stage
from ascgpu.runtime.store import digest
from ascgpu.systems.base import Details, Model, System, Task, plainness_of
from ascgpu.systems.models.calibration import Calibration
from ascgpu.systems.models.fitting import fit
from ascgpu.systems.models.tiled import fit_tiled
from ascgpu.systems.optimistic import OptimisticTask

_INNER_FOLDS = 3


@dataclass(frozen=True)
class Outcome:
    fold: Fold
    scores: np.ndarray  # [test clips, classes]
    details: Details
    parts: dict[str, float]  # the accuracy of each branch, stage or view
    plainness: list[float]  # of each test clip, if the model tells plain sounds


def train_fold(
    system: System, task: Task, fold: Fold, tile: float | None, earlier: tuple[Details, ...] = ()
) -> Model:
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
        return fit_tiled(system, training, tile) if tile else fit(system, training)


@torch.no_grad()
def score(model: Model, task: Task, fold: Fold, classes: int) -> Outcome:
    """The model knows the first `classes` of the task's."""
    test = task.select(fold.test)
    with stage("scoring"):
        on_device, parts = model.score_parts(test.clips)
        scores = on_device.double().cpu().numpy()
    if scores.shape != (len(fold.test), classes) or not np.isfinite(scores).all():
        raise UserError(
            f"{type(model).__name__}.score must give finite [{len(fold.test)}, {classes}] scores; "
            f"got {list(scores.shape)}, from {scores.min()} to {scores.max()}."
        )
    known = test.labels < classes
    accuracies = {
        name: mean_recall(
            part.labels[test.labels[known]], part.scores.argmax(1).cpu().numpy()[known]
        )
        for name, part in parts.items()
        if known.any()
    }
    plainness = plainness_of(parts)
    return Outcome(
        fold, scores, model.details, accuracies, [] if plainness is None else plainness.tolist()
    )


@dataclass(frozen=True)
class CrossValidation:
    system: System
    dataset: Dataset
    # With a key for the whole run, finished folds wait in the cache in case it is killed.
    run_key: str | None = None
    check_model: Callable[[Model], None] | None = None  # so that a fault shows after one fold
    _kept: list[str] = field(default_factory=list)

    def _trained_and_scored(self, fold: Fold, tile: float | None) -> Outcome:
        task = self.dataset.task
        model = train_fold(self.system, task, fold, tile)
        if self.check_model:
            self.check_model(model)
        return score(model, task, fold, len(task.classes))

    def run(self, fold: Fold, tile: float | None) -> Outcome:
        store, key = current().store if self.run_key else None, digest(self.run_key, fold.name)
        self._kept.append(key)
        if kept := store and store.get("folds", key):
            outcome = Outcome(fold, kept["scores"], *json.loads(kept["rest"].tobytes()))
        else:
            outcome = self._trained_and_scored(fold, tile)
            if store:
                rest = json.dumps([outcome.details, outcome.parts, outcome.plainness]).encode()
                entry = {"scores": outcome.scores, "rest": np.frombuffer(rest, np.uint8)}
                store.put("folds", key, entry)
        accuracy = mean_recall(self.dataset.task.labels[fold.test], outcome.scores.argmax(1))
        log.info(f"Fold {fold.name}: {accuracy:.1f}%" + " (from an unfinished run)" * bool(kept))
        return outcome

    def held_out(
        self, outcomes: list[Outcome], without: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """These folds' scores [N, classes] and true labels [N], leaving out some clips."""
        clips = np.array([clip for outcome in outcomes for clip in outcome.fold.test], int)
        scores = np.array([row for outcome in outcomes for row in outcome.scores])
        kept = ~np.isin(clips, [] if without is None else without)
        return scores[kept], self.dataset.task.labels[clips[kept]]

    def calibrate(self, outcomes: list[Outcome], without: np.ndarray | None = None) -> Calibration:
        with stage("calibration"):
            return Calibration.of(*self.held_out(outcomes, without))

    def calibration_for(self, outcome: Outcome, outcomes: list[Outcome]) -> Calibration:
        """From the other folds or, if there are none, from inner folds of the training clips."""
        if len(outcomes) == 1:
            name, train = outcome.fold.name, outcome.fold.train
            task = self.dataset.task.training_for(outcome.fold)
            outcomes = [
                self.run(
                    Fold(
                        f"{name}, calibration {inner.name}",
                        train[inner.train],
                        train[inner.test],
                        task.groups[inner.train],
                    ),
                    self.dataset.tiles[name],
                )
                for inner in task.inner_folds(_INNER_FOLDS)
            ]
        return self.calibrate(outcomes, outcome.fold.test)

    def forget(self) -> None:
        """Drop the kept folds, once the run's results are safe."""
        if self.run_key and (store := current().store):
            for key in self._kept:
                store.remove("folds", key)
