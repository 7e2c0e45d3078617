"""Scoring a trained classifier on a labelled set that it has not seen."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ascgpu.core import kinds
from ascgpu.core.errors import UserError, listing
from ascgpu.data import groups
from ascgpu.data.corpus import Corpus
from ascgpu.data.survey import survey
from ascgpu.evaluation.crossval import score
from ascgpu.evaluation.dataset import SYNTHETIC, Dataset, labelled
from ascgpu.evaluation.preparation import FINGERPRINT, read_inputs
from ascgpu.evaluation.results import Results
from ascgpu.evaluation.scoring import results_of, scores_of
from ascgpu.runtime.console import log

if TYPE_CHECKING:
    from ascgpu.classifier import Classifier


def _require_readable(classifier: Classifier, corpus: Corpus) -> None:
    if not isinstance(corpus, Corpus):
        raise UserError(f"data must come from ascgpu.read(...); got a {type(corpus).__name__}.")
    settings, source = corpus.settings, classifier.source
    if settings.input != source.input:
        raise UserError(
            f'The model takes {source.input}: read the data with input="{source.input}".'
        )
    if settings.test or settings.folds or settings.rate not in (None, source.rate):
        raise UserError(
            "An evaluation scores all clips once, at the model's rate. Read the data without "
            "test, folds and rate."
        )


def evaluate(classifier: Classifier, corpus: Corpus) -> Results:
    """Within a started session on the classifier's device."""
    _require_readable(classifier, corpus)
    if not corpus.settings.clip_seconds and all(clip.span for clip in corpus.clips):
        settings = replace(corpus.settings, clip_seconds=classifier.clip_seconds)
        corpus = replace(corpus, settings=settings)
    surveyed = survey(corpus.clips, corpus.settings, classifier.source)
    prepared = read_inputs(corpus, surveyed, [*classifier.inputs, FINGERPRINT])
    notes, shared = [*prepared.notes], np.zeros(len(prepared.clips), bool)
    if classifier.training_set:
        shared = classifier.training_set.shares(prepared.clips, prepared.fingerprints)
    else:
        notes.append("This model does not remember its training audio, so overlap is not checked.")
    split = groups.split_for_testing(
        prepared.clips, corpus.grouped_by, prepared.fingerprints, shared
    )
    for note in split.notes:
        log.warning(note)
    notes, caveats = notes + split.notes, split.caveats + [SYNTHETIC] * corpus.is_synthetic

    present = {clip.label for clip in prepared.clips}
    new = sorted(present - {*classifier.classes})
    if absent := [name for name in classifier.classes if name not in present]:
        notes.append(f"The set has no clips of {listing(absent, 20)}, so they are not in the mean.")
    task = labelled(prepared, (*classifier.classes, *new), split, 0)
    dataset = Dataset(prepared.clips, task, split, {}, notes, caveats)
    outcome = score(classifier.model, task, split.final, len(classifier.classes))
    scores, predictions = scores_of(
        dataset, [replace(outcome, details={})], [classifier.calibration]
    )
    if new:
        caveats.append(f"{len(new)} class(es) are new to the model, and count as missed")
        known = [recall for name, recall in scores.recall.items() if name not in new]
        others = f" On the other classes the accuracy is {np.mean(known):.1f}%." if known else ""
        notes.append(f"The model was not trained on {listing(new, 20)}.{others}")
    config = {"data": kinds.describe(corpus.settings), "system": {"kind": classifier.title}}
    return results_of(prepared, dataset, scores, predictions, config)
