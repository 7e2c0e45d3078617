"""Scoring a trained classifier on a labelled set that it has not seen."""

from dataclasses import replace

import numpy as np

from ascgpu.core.errors import UserError, listing
from ascgpu.core.plain import describe
from ascgpu.data.corpus import Corpus
from ascgpu.data.cutting import cut
from ascgpu.data.spans.marks import in_windows
from ascgpu.data.splits import groups
from ascgpu.evaluation.crossval import score
from ascgpu.evaluation.preparation import (
    SYNTHETIC,
    fingerprints_of,
    labelled,
    opened_corpus,
    with_features,
)
from ascgpu.evaluation.results import Results
from ascgpu.evaluation.scoring import results_of, scores_of
from ascgpu.prediction import Predictor
from ascgpu.runtime.console import log
from ascgpu.survey.held_out import Labels
from ascgpu.systems.detector import DetectorModel


def _require_readable(classifier: Predictor, corpus: Corpus) -> None:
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


def _cut_for(classifier: Predictor, corpus: Corpus) -> Corpus:
    """As its own training data was."""
    settings, has_spans = corpus.settings, any(clip.span for clip in corpus.clips)
    if has_spans and classifier.background and not settings.background:
        names = {settings.background_class: classifier.background}
        clips = [replace(clip, label=names.get(clip.label, clip.label)) for clip in corpus.clips]
        settings = replace(settings, background=classifier.background)
        corpus = replace(corpus, clips=clips)
    if not settings.clip_seconds and all(clip.span for clip in corpus.clips):
        settings = replace(settings, clip_seconds=classifier.clip_seconds)
    corpus = opened_corpus(replace(corpus, settings=settings), classifier.source)
    if has_spans and isinstance(classifier.model, DetectorModel):
        return in_windows(corpus, classifier.model.system.window_seconds)
    corpus = cut(corpus)
    if settings.background_class in classifier.classes:
        return corpus
    # It was not meant to name the background, so only the survey's score judges that time.
    clips = [clip for clip in corpus.clips if not (clip.span and clip.span.is_background)]
    return replace(corpus, clips=clips or corpus.clips)


def evaluate(classifier: Predictor, corpus: Corpus) -> Results:
    """Within a started session on the classifier's device."""
    _require_readable(classifier, corpus)
    corpus, clips = with_features(_cut_for(classifier, corpus), classifier.inputs)
    notes, prints, shared = [], fingerprints_of(clips), np.zeros(len(clips), bool)
    if classifier.training_set:
        shared = classifier.training_set.shares(corpus.clips, prints)
    else:
        notes.append("This model does not remember its training audio, so overlap is not checked.")
    split = groups.split_for_testing(corpus.clips, corpus.grouped_by, prints, shared)
    split = groups.with_picked(split, corpus.clips)
    for note in split.notes:
        log.warning(note)
    notes, caveats = notes + split.notes, split.caveats + [SYNTHETIC] * corpus.is_synthetic

    present = {label for clip in corpus.clips for label in clip.labels}
    new = sorted(present - {*classifier.classes})
    absent = [name for name in classifier.classes if name not in present]
    if absent and not (corpus.uncut and classifier.detects_events):
        notes.append(f"The set has no clips of {listing(absent, 20)}, so they are not in the mean.")
    task = labelled(clips, (*classifier.classes, *new), split, 0)
    outcome = score(classifier.model, task, split.final, len(classifier.classes))
    scores, predictions = scores_of(
        task, split, [replace(outcome, details={})], [classifier.calibration]
    )
    if new:
        caveats.append(f"{len(new)} class(es) are new to the model, and count as missed")
        known = [recall for name, recall in scores.recall.items() if name not in new]
        known = [] if corpus.uncut and classifier.detects_events else known
        others = f" On the other classes the accuracy is {np.mean(known):.1f}%." if known else ""
        notes.append(f"The model was not trained on {listing(new, 20)}.{others}")
    config = {"data": describe(corpus.settings), "system": {"kind": classifier.title}}
    split = replace(split, notes=notes, caveats=caveats)
    if not corpus.uncut:
        return results_of(corpus, task, split, scores, predictions, config)
    labels = Labels(corpus, task, classifier.detects_events)
    scores = replace(scores, survey=labels.tested(classifier, split.final.test))
    return labels.reviewed(results_of(corpus, task, split, scores, predictions, config))
