"""Training and scoring each fold, and calibrating on the scores."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ascgpu.core.errors import UserError
from ascgpu.core.frames import download
from ascgpu.data.splits.folds import Fold
from ascgpu.evaluation.metrics import mean_recall
from ascgpu.runtime.console import log
from ascgpu.runtime.session import stage
from ascgpu.systems.base import Details, Model, OptimisticTask, System, Task
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.tiled import fit_tiled

Calibrator = Callable[[np.ndarray], np.ndarray]  # from a fold's scores to its probabilities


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
        return fit_tiled(system, training, fold.tile)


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
    check_model: Callable[[Model], None] | None = None  # so that a fault shows after one fold

    def _logged(self, outcome: Outcome, remark: str = "") -> Outcome:
        accuracy = mean_recall(self.task.labels[outcome.fold.test], outcome.scores.argmax(1))
        result = "trained" if self.system.detects_events else f"{accuracy:.1f}%"
        log.info(f"Fold {outcome.fold.name}: {result}{remark}")
        return outcome

    def trained_and_scored(self, fold: Fold) -> tuple[Model, Outcome]:
        model = train_fold(self.system, self.task, fold)
        if self.check_model:
            self.check_model(model)
        return model, self._logged(score(model, self.task, fold, len(self.task.classes)))

    def run(self, fold: Fold) -> Outcome:
        """The fold's outcome, which a killed run may have left."""
        unfinished = self.task.unfinished
        if kept := unfinished and unfinished.get(fold.name):
            outcome = Outcome(fold, kept["scores"], *json.loads(kept["rest"].tobytes()))
            return self._logged(outcome, " (from an unfinished run)")
        _, outcome = self.trained_and_scored(fold)
        if unfinished:
            rest = json.dumps([outcome.details, outcome.parts, outcome.novelty]).encode()
            entry = {"scores": outcome.scores, "rest": np.frombuffer(rest, np.uint8)}
            unfinished.put(fold.name, entry)
            unfinished.drop_checkpoints()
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

    def calibration_for(self, outcome: Outcome, outcomes: list[Outcome]) -> Calibrator:
        """From the other folds. Of a single fold's groups, each half calibrates the other."""
        test = outcome.fold.test
        if len(outcomes) > 1:
            return self.calibrate(outcomes, test)
        _, firsts, groups = np.unique(self.task.groups[test], True, True)
        # In turn, class by class, so that both halves have each class where they can.
        ranks = self.task.labels[test[firsts]].argsort(kind="stable").argsort()
        is_odd = ranks[groups] % 2 == 1
        for_odd, for_even = (self.calibrate(outcomes, test[half]) for half in (is_odd, ~is_odd))
        return lambda scores: np.where(is_odd[:, None], for_odd(scores), for_even(scores))
