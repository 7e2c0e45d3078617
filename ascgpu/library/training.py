"""`ascgpu.cross_validate` and `ascgpu.fit`, and the run that both are views of."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ascgpu.classifier import Classifier
from ascgpu.core import kinds
from ascgpu.core.errors import UserError, listing
from ascgpu.core.settings import Seed, checked, short_repr
from ascgpu.core.tensors import Packer
from ascgpu.data.corpus import Corpus
from ascgpu.evaluation.crossval import CrossValidation, Outcome, score, train_fold
from ascgpu.evaluation.dataset import assemble
from ascgpu.evaluation.preparation import prepare
from ascgpu.evaluation.results import Results
from ascgpu.evaluation.scoring import results_of, scores_of, versions
from ascgpu.features.inputs import Duration, Tiles
from ascgpu.runtime import session
from ascgpu.runtime.console import log
from ascgpu.runtime.options import Runtime, RuntimeOptions
from ascgpu.runtime.store import code_digest, digest, plugin_digest
from ascgpu.systems.base import Model, System
from ascgpu.systems.ensemble import Ensemble
from ascgpu.systems.models.familiarity import BAND_PROFILE, Familiarity
from ascgpu.systems.models.recognition import Recognition

_SYSTEMS = "ensemble", "gmm", "svm", "fusion", "hierarchy", "mlp"


class Training:
    """One run, within a started session. Making it computes the features; `run` does the rest."""

    def __init__(self, corpus: Corpus, system: System, seed: int) -> None:
        self.seed, self._asked = checked("seed", seed, Seed), system
        self._prepared, self._system = prepare(corpus, system)
        self._validation: CrossValidation | None = None

    @cached_property
    def config(self) -> dict[str, Any]:
        data = kinds.describe(self._prepared.corpus.settings)
        return {"data": data, "system": kinds.describe(self._asked), "seed": self.seed}

    @cached_property
    def key(self) -> str:
        """Equal for runs that give equal results: of the settings, the audio and the code."""
        prepared = self._prepared
        return digest(
            self.config,
            [replace(clip, path=Path(), samples=None) for clip in prepared.clips],
            [prepared.values.contents.tolist(), prepared.failures, prepared.notes],
            [
                code_digest("."),
                plugin_digest(self._asked),
                versions(),
                session.current().device.type,
            ],
        )

    def _classifier(self, validation: CrossValidation, outcomes: list[Outcome]) -> Classifier:
        dataset, final = validation.dataset, validation.dataset.split.final
        log.info("Training the final model")
        tile, task = dataset.tiles[final.name], dataset.task.select(final.train)
        details = tuple(outcome.details for outcome in outcomes)
        inputs = [Tiles(wanted, tile) if tile else wanted for wanted in self._system.inputs]
        inputs = [wanted for wanted in inputs if not wanted.for_training_only]
        familiarity: Familiarity | Recognition
        if self._system.knows_plain_sounds:
            # A fold that trained on one class has no detector.
            plainness = np.concatenate([o.plainness or [0] * len(o.scores) for o in outcomes])
            familiarity = Recognition.of(*validation.held_out(outcomes), plainness, task.device)
        else:
            familiarity, inputs = Familiarity.of(task), [*inputs, BAND_PROFILE]
        durations = task.clips[Duration()].gather()[:, 1].cpu().numpy()
        return Classifier(
            classes=task.classes,
            source=self._prepared.survey.source,
            inputs=tuple(dict.fromkeys([*inputs, Duration()])),
            model=train_fold(self._system, dataset.task, final, tile, details),
            calibration=validation.calibrate(outcomes),
            familiarity=familiarity,
            caveats=tuple(dataset.caveats),
            system=short_repr(self._asked),
            clip_seconds=round(float(np.median(durations)), 3),
            training_set=dataset.training_set,
            device=task.device,
        )

    def run(self, final: bool, to_disk: bool = False) -> tuple[Results, Classifier | None]:
        """Cross-validate, and with `final` train a classifier on all the training data.

        A run whose outputs go `to_disk` keeps its finished folds in the cache until `forget`.
        """

        def require_savable(model: Model) -> None:
            kinds.describe(model, Packer())

        dataset = assemble(self._prepared, self._system, self.seed)
        validation = self._validation = CrossValidation(
            self._system,
            dataset,
            self.key if to_disk else None,
            require_savable if to_disk and final else None,
        )
        outcomes = [validation.run(f, dataset.tiles[f.name]) for f in dataset.split.folds]
        calibrations = [validation.calibration_for(outcome, outcomes) for outcome in outcomes]
        scores, predictions = scores_of(dataset, outcomes, calibrations)
        test_fold, classifier, test = dataset.split.final, None, None
        if final or len(test_fold.test):
            classifier = self._classifier(validation, outcomes)
            if len(test_fold.test):
                outcome = score(classifier.model, dataset.task, test_fold, len(classifier.classes))
                test, tested = scores_of(dataset, [outcome], [classifier.calibration])
                predictions += tested
        results = results_of(self._prepared, dataset, scores, predictions, self.config)
        results = replace(
            results, test=test, final=classifier.model.details if classifier else None
        )
        return results, replace(classifier, results=results) if classifier and final else None

    def forget(self) -> None:
        if self._validation:
            self._validation.forget()


def as_system(system: System | str | None) -> System:
    if system is None:
        return Ensemble()
    if isinstance(system, str) and system in _SYSTEMS:
        return kinds.find(system)()
    if not isinstance(system, System):
        raise UserError(
            f"system must be a system, such as Gmm(), or one of {listing(_SYSTEMS, 9)}; "
            f"got {system!r}."
        )
    return system


def _run(
    data: Corpus,
    system: System | str | None,
    folds: int | None,
    seed: int,
    options: RuntimeOptions,
    final: bool,
) -> tuple[Results, Classifier | None]:
    if not isinstance(data, Corpus):
        raise UserError(f"data must come from ascgpu.read(...); got a {type(data).__name__}.")
    chosen, runtime = as_system(system), kinds.make(Runtime, dict(options), "A run")
    if folds is not None:
        data = replace(data, settings=replace(data.settings, folds=folds))
    with session.started(runtime):
        return Training(data, chosen, seed).run(final)


def cross_validate(
    data: Corpus,
    system: System | str | None = None,
    *,
    folds: int | None = None,
    seed: int = 0,
    **options: Unpack[RuntimeOptions],
) -> Results:
    """Score a system, by default the ensemble, on folds that share no recording.

    These are the data's own folds, if it has any and no number of `folds` is given.
    """
    return _run(data, system, folds, seed, options, final=False)[0]


def fit(
    data: Corpus,
    system: System | str | None = None,
    *,
    folds: int | None = None,
    seed: int = 0,
    **options: Unpack[RuntimeOptions],
) -> Classifier:
    """Train a classifier on all of the data.

    Its probabilities are calibrated by a cross-validation, which is then its `results`.
    """
    _, classifier = _run(data, system, folds, seed, options, final=True)
    assert classifier
    return replace(classifier, runtime=Runtime(**options))  # type: ignore[arg-type]
