"""`ascgpu.cross_validate` and `ascgpu.fit`, and the run that both are views of."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from ascgpu.classifier import Classifier
from ascgpu.core import kinds
from ascgpu.core.errors import UserError, listing
from ascgpu.core.plain import Packer, describe
from ascgpu.core.settings import Seed, checked, short_repr
from ascgpu.data.corpus import Corpus, require_corpus
from ascgpu.data.splits.folds import Fold
from ascgpu.data.splits.groups import NOTHING_TO_TEST, Split
from ascgpu.evaluation.crossval import CrossValidation, Outcome, score, train_fold
from ascgpu.evaluation.preparation import fingerprints_of, prepare, task_and_split
from ascgpu.evaluation.results import Results
from ascgpu.evaluation.scoring import results_of, scores_of, versions
from ascgpu.evaluation.training_set import TrainingSet
from ascgpu.features.tiles import Duration, durations_of
from ascgpu.runtime import session
from ascgpu.runtime.console import log
from ascgpu.runtime.options import Runtime, RuntimeOptions
from ascgpu.runtime.store import code_digest, digest, plugin_digest
from ascgpu.survey.held_out import Labels
from ascgpu.systems import Cnn, Detector, Ensemble, Fusion, Gmm, Hierarchy, Mlp, Svm
from ascgpu.systems.base import Model, System, Task, Unfinished
from ascgpu.systems.by_labels import ByLabels, chosen_for
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.network import Network
from ascgpu.systems.open_set import BAND_PROFILE, Familiarity, NoRejection, OpenSet, Recognition
from ascgpu.systems.tiled import tiled_inputs

_SYSTEMS = {
    kind.__name__.lower(): kind
    for kind in (Ensemble, Detector, Cnn, Gmm, Svm, Fusion, Hierarchy, Mlp)
}


class Training:
    """One run, within a started session. Making it computes the features; `run` does the rest."""

    def __init__(self, corpus: Corpus, system: System, seed: int) -> None:
        corpus, system = chosen_for(corpus, system)
        self.seed, self._asked = checked("seed", seed, Seed), system
        self._corpus, self._clips, self._system = prepare(corpus, system)
        self._unfinished: Unfinished | None = None

    @cached_property
    def config(self) -> dict[str, Any]:
        data = describe(self._corpus.settings)
        return {"data": data, "system": describe(self._asked), "seed": self.seed}

    @cached_property
    def key(self) -> str:
        """Equal for runs that give equal results: of the settings, the audio and the code."""
        corpus = self._corpus
        clips = [
            (c.name, c.label, c.group, c.trains, c.tests, c.held_out, c.tags, c.start, c.end)
            for c in (*corpus.clips, *corpus.uncut)
        ]
        return digest(
            [
                self.config,
                clips,
                b"".join(self._clips.contents).hex(),
                corpus.failures,
                corpus.notes,
                [clip.is_picked for clip in corpus.clips],
            ],
            [code_digest("."), plugin_digest(self._asked), versions()],
            session.current().device.type,
        )

    def _classifier(
        self,
        model: Model,
        final: Fold,
        validation: CrossValidation,
        split: Split,
        outcomes: list[Outcome],
    ) -> Classifier:
        """Of the model that `final` trained, calibrated by these outcomes."""
        task = validation.task.select(final.train)
        inputs = [w for w in tiled_inputs(self._system, final.tile) if not w.for_training_only]
        familiarity: OpenSet
        calibration = validation.calibrate(outcomes)
        if not outcomes:
            familiarity, calibration = NoRejection(), Calibration(self._asked.usual_factor)
        elif any(outcome.novelty for outcome in outcomes):  # a fold with one class has none
            novelty = np.concatenate([o.novelty or [0] * len(o.scores) for o in outcomes])
            familiarity = Recognition.of(*validation.held_out(outcomes), novelty, task.device)
        else:
            familiarity, inputs = Familiarity.of(task), [*inputs, BAND_PROFILE]
        recordings = [split.recordings[index] for index in final.train]
        return Classifier(
            classes=task.classes,
            source=self._corpus.source,
            inputs=tuple(dict.fromkeys([*inputs, Duration()])),
            model=model,
            calibration=calibration,
            familiarity=familiarity,
            caveats=tuple(split.caveats),
            system=short_repr(self._asked),
            clip_seconds=round(float(np.median(durations_of(task.clips.inputs)[:, 1])), 3),
            training_set=TrainingSet.of(fingerprints_of(task.clips), recordings),
            device=task.device,
        )

    def _final_model(
        self, task: Task, split: Split, models: Sequence[Model], outcomes: list[Outcome]
    ) -> Model:
        """`models` are the folds', if they were kept."""
        if len(split.folds) == 1:
            return models[0]
        log.info("Training the final model")
        details = tuple(outcome.details for outcome in outcomes)
        return train_fold(self._system, replace(task, teachers=(*models,)), split.final, details)

    def run(self, final: bool, to_disk: bool = False) -> tuple[Results, Classifier | None]:
        """Cross-validate, and with `final` train on all the data, or keep a lone fold's model.

        A run whose outputs go `to_disk` keeps its unfinished work in the cache until `forget`.
        """

        def require_savable(model: Model) -> None:
            describe(model, Packer())

        if final and any(issubclass(kind, Network) for kind in kinds.classes_in(self._asked)):
            describe(self._asked, Packer())  # a network is saved as its settings
        task, split = task_and_split(self._corpus, self._clips, self._system, self.seed)
        if to_disk and (store := session.current().store):
            self._unfinished = Unfinished(store, self.key)
            task = replace(task, unfinished=self._unfinished)
        validation = CrossValidation(
            self._system, task, require_savable if to_disk and final else None
        )
        by_detector = self._system.detects_events
        labels = Labels(self._corpus, task, by_detector) if self._corpus.uncut else None
        needs_model = final or len(split.final.test) > 0
        if not (needs_model or split.folds):
            raise UserError(NOTHING_TO_TEST)
        models: Sequence[Model] = ()
        if (labels and split.folds) or (needs_model and len(split.folds) == 1):
            models, kept = zip(*map(validation.trained_and_scored, split.folds), strict=True)
            outcomes = [*kept]
        else:
            outcomes = [validation.run(fold) for fold in split.folds]
        calibrations = [validation.calibration_for(outcome, outcomes) for outcome in outcomes]
        scores, predictions = scores_of(task, split, outcomes, calibrations)
        trials = []
        if labels:
            for number, (own, fold) in enumerate(zip(models, split.folds, strict=True)):
                others = outcomes[:number] + outcomes[number + 1 :] or outcomes
                surveyor = self._classifier(own, fold, validation, split, others)
                trials += labels.trials(surveyor, fold.test, number)
            scores = replace(scores, survey=labels.cross_validated(trials))
        classifier, model, test = None, None, None
        if needs_model:
            model = self._final_model(task, split, models, outcomes)
            classifier = self._classifier(model, split.final, validation, split, outcomes)
            if labels:
                classifier = labels.calibrated(classifier, trials, scores.survey)
            if len(split.final.test):
                outcome = score(classifier.model, task, split.final, len(classifier.classes))
                test, tested = scores_of(task, split, [outcome], [classifier.calibration])
                test = replace(
                    test, survey=labels.tested(classifier, split.final.test) if labels else None
                )
                predictions += tested
        results = results_of(self._corpus, task, split, scores, predictions, self.config)
        results = labels.reviewed(results) if labels else results
        results = replace(
            results,
            test=test,
            final=model.details if model else None,
            system_type=type(self._asked),
        )
        return results, replace(classifier, results=results) if classifier and final else None

    def forget(self) -> None:
        if self._unfinished:
            self._unfinished.drop_all()


def as_system(system: System | str | None) -> System:
    if system is None or system == "auto":
        return ByLabels()
    if isinstance(system, str) and system in _SYSTEMS:
        return _SYSTEMS[system]()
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
    require_corpus(data)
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
    """Score a system, by default the one that suits the labels, on folds that share no recording.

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

    Its probabilities are calibrated by a cross-validation, which is then its `results`. With
    `folds=1` or one official split there is one training, which leaves that hold-out out.
    """
    _, classifier = _run(data, system, folds, seed, options, final=True)
    assert classifier
    return replace(classifier, runtime=Runtime(**options))  # type: ignore[arg-type]
