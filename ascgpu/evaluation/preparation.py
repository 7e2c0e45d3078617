"""From a corpus to its clips' inputs: the survey, the suited system, and the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ascgpu.audio.batches import Piece, Request
from ascgpu.audio.cutting import Every, Whole
from ascgpu.core.errors import UserError, bad_files, listing
from ascgpu.data.corpus import MOST_CLIPS, Clip, Corpus, classes_of
from ascgpu.data.survey import Survey, all_stereo, survey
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
        found = np.array([places.get(name, -1) for name in self.values.names.tolist()])
        if found.min() < 0 or (more.contents[found] != self.values.contents).any():
            raise UserError("Some recordings changed during the run. Start it again.")
        inputs_by_key = more.select(found).inputs | self.values.inputs
        return replace(self, values=replace(self.values, inputs=inputs_by_key))


def _clip_of(piece: Piece, file: Clip) -> Clip:
    if piece.end is None:
        return file
    name = f"{file.name}#t={piece.start:.10g},{round(piece.end, 6):.10g}"
    return replace(file, name=name, start=piece.start, end=piece.end)


def read_inputs(corpus: Corpus, surveyed: Survey, inputs: Sequence[Input]) -> Prepared:
    files, seconds = surveyed.clips, corpus.settings.clip_seconds
    cutting = Every(seconds) if seconds else Whole()
    requests = [Request(file.origin, cutting, file.skip) for file in files]
    with stage("features"):
        loaded = load(requests, surveyed.seconds, inputs, surveyed.source)
    clips = [_clip_of(piece, files[piece.request]) for piece in loaded.usable]
    keys = [piece.key.hex() for piece in loaded.usable]
    values = Clips(loaded.inputs, np.array([clip.name for clip in clips]), np.array(keys))
    failures = surveyed.failures | {
        _clip_of(piece, files[piece.request]).name: str(piece.failure)
        for piece in loaded.pieces
        if piece.failure
    }
    if failures and (corpus.settings.on_error == "stop" or not clips):
        advice = "Fix or remove them, or go on without them with data.on_error=skip."
        raise UserError(f"{bad_files(failures)}\n{advice}")
    notes = [*corpus.notes, *surveyed.notes]
    if remarks := [f"{files[p.request].name} {p.remark}" for p in loaded.pieces if p.remark]:
        notes.append(
            "Some headers disagree with their files. The audio that is there was used: "
            f"{listing(remarks, 50)}."
        )
    if failures:
        notes.append(f"{len(failures)} file(s) were skipped; the results list them.")
    return Prepared(corpus, surveyed, clips, values, failures, notes)


def _planned(files: list[Clip], corpus: Corpus, system: System) -> tuple[Survey, System]:
    """What the files' headers tell, and the system as suited to them."""
    with stage("reading"):
        classes, surveyed = classes_of(files), survey(files, corpus.settings)
        count = len(surveyed.clips)
        if seconds := corpus.settings.clip_seconds:
            count = int(np.maximum(1, np.round(surveyed.seconds / seconds)).sum())
            if count > MOST_CLIPS:
                raise UserError(
                    f"data.clip_seconds={seconds:g} would give {count} clips, and the limit is "
                    f"{MOST_CLIPS}. Cut longer clips."
                )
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
    log.info(f"{len(surveyed.clips)} files, on {devices.name_of(current().device)}")
    prepared = read_inputs(corpus, surveyed, [*suited.inputs, BAND_PROFILE, FINGERPRINT])
    good = {clip.path for clip in prepared.clips}
    if len(good) < len(surveyed.clips):  # a skipped file must not have set the rate or the channels
        again, resuited = _planned([c for c in surveyed.clips if c.path in good], corpus, system)
        if (again.source, resuited) != (surveyed.source, suited):
            again = replace(again, failures=prepared.failures)
            inputs = [*resuited.inputs, BAND_PROFILE, FINGERPRINT]
            return read_inputs(corpus, again, inputs), resuited
    return prepared, suited
