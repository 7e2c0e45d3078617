"""From a corpus to its clips' inputs: the survey, the suited system, and the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ascgpu.core.errors import UserError, bad_files, listing
from ascgpu.data.corpus import Clip, Corpus, classes_of
from ascgpu.data.settings import DataSettings
from ascgpu.data.spans import SKIP_ADVICE
from ascgpu.data.survey import Survey, all_stereo, survey
from ascgpu.evaluation.requests import Requests
from ascgpu.features.base import Input
from ascgpu.features.extraction import features_of, require_computable
from ascgpu.features.loading import load
from ascgpu.features.views import Fingerprint
from ascgpu.runtime import devices
from ascgpu.runtime.console import log
from ascgpu.runtime.session import current, stage
from ascgpu.systems.base import Clips, DataFacts, System
from ascgpu.systems.models.familiarity import BAND_PROFILE

FINGERPRINT = Fingerprint(BAND_PROFILE.of)


@dataclass(frozen=True)
class Prepared:
    """The clips that could be read, in their order, and why the others could not."""

    corpus: Corpus
    survey: Survey
    clips: list[Clip]  # with files cut, if that was asked
    values: Clips
    failures: dict[str, str]
    notes: list[str]

    @property
    def fingerprints(self) -> np.ndarray:
        """[clips, values]"""
        return self.values[FINGERPRINT].gather().cpu().numpy()

    def with_inputs(self, inputs: Sequence[Input]) -> "Prepared":
        """The same clips with further inputs, for which their files are read again."""
        more = read_inputs(self.corpus, self.survey, inputs).values
        places = {name: place for place, name in enumerate(more.names.tolist())}
        rows = np.array([places.get(name, -1) for name in self.values.names.tolist()])
        if rows.min() < 0 or (more.contents[rows] != self.values.contents).any():
            raise UserError("Some recordings changed during the run. Start it again.")
        inputs_by_key = more.select(rows).inputs | self.values.inputs
        return replace(self, values=replace(self.values, inputs=inputs_by_key))


def _span_notes(clips: list[Clip], seconds: float, settings: DataSettings) -> list[str]:
    notes = [
        f"Spans were cut, or widened with the sound around them, to clips of {seconds:g} s. "
        "data.clip_seconds sets another length."
    ]
    if not settings.background:
        notes.append(
            "Unlabelled stretches were not used. If you labelled every sound of interest, add "
            "data.background=background: the model then learns what is none of your classes."
        )
    elif not any(clip.label == settings.background for clip in clips):
        notes.append(f"No unlabelled stretch holds {seconds:g} s of sound, so none is background.")
    return notes


def read_inputs(corpus: Corpus, surveyed: Survey, inputs: Sequence[Input]) -> Prepared:
    planned = Requests.of(surveyed, corpus.settings)
    with stage("features"):
        loaded = load(planned.requests, planned.seconds, inputs, surveyed.source)
    failures = corpus.failures | surveyed.failures | planned.failures(loaded.pieces, loaded.usable)
    clips = [*map(planned.clip_of, loaded.usable)]
    keys = [piece.key.hex() for piece in loaded.usable]
    values = Clips(loaded.inputs, np.array([clip.name for clip in clips]), np.array(keys))
    if failures and planned.span_seconds:  # a span that passes its file's end goes as a whole
        kept = np.flatnonzero([not (clip.span and clip.span.place in failures) for clip in clips])
        clips, values = [clips[index] for index in kept], values.select(kept)
    if failures and (corpus.settings.on_error == "stop" or not clips):
        message = bad_files(failures)
        if planned.span_seconds:
            message = message.replace("file(s)", "file(s) or span(s)", 1)
        raise UserError(f"{message}\n{SKIP_ADVICE}")
    notes = [*corpus.notes, *surveyed.notes]
    names = [listed[0].name for listed in planned.listed]
    if remarks := [f"{names[p.request]} {p.remark}" for p in loaded.pieces if p.remark]:
        notes.append(
            "Some headers disagree with their files. The audio that is there was used: "
            f"{listing(remarks, 50)}."
        )
    if planned.span_seconds:
        notes += _span_notes(clips, planned.span_seconds, corpus.settings)
    if failures:
        skipped = "file(s) or span(s)" if planned.span_seconds else "file(s)"
        notes.append(f"{len(failures)} {skipped} were skipped; the results list them.")
    return Prepared(corpus, surveyed, clips, values, failures, notes)


def _planned(files: list[Clip], corpus: Corpus, system: System) -> tuple[Survey, System]:
    """What the files' headers tell, and the system as suited to them."""
    with stage("reading"):
        classes, surveyed = classes_of(files), survey(files, corpus.settings)
        count = Requests.of(surveyed, corpus.settings).clip_count
        has_channels = any(feature.channel != "mono" for feature in features_of(system.inputs))
        training = (clip for clip in surveyed.clips if not clip.held_out)
        stereo = has_channels and all_stereo(training, surveyed.source)
    source = surveyed.source
    suited = system.suited_to(
        DataFacts(source.input, stereo, classes, count, source.rate, source.width)
    )
    require_computable(suited.inputs, surveyed.source.input)
    if source.input == "audio" and suited.lowest_rate:  # the survey has checked the training files
        lowest = min(suited.lowest_rate, source.lowest_rate or source.rate)
        surveyed = replace(surveyed, source=replace(source, lowest_rate=lowest))
    return surveyed, suited


def prepare(corpus: Corpus, system: System) -> tuple[Prepared, System]:
    """Bad files are all reported together, or skipped if the corpus's settings say so."""
    surveyed, suited = _planned(corpus.clips, corpus, system)
    paths = {clip.path for clip in surveyed.clips}
    log.info(f"{len(paths)} files, on {devices.name_of(current().device)}")
    prepared = read_inputs(corpus, surveyed, [*suited.inputs, BAND_PROFILE, FINGERPRINT])
    good = {clip.path for clip in prepared.clips}
    if len(good) < len(paths):  # a skipped file must not have set the rate or the channels
        again, resuited = _planned([c for c in surveyed.clips if c.path in good], corpus, system)
        if (again.source, resuited) != (surveyed.source, suited):
            again = replace(again, failures=prepared.failures)
            inputs = [*resuited.inputs, BAND_PROFILE, FINGERPRINT]
            return read_inputs(corpus, again, inputs), resuited
    return prepared, suited
