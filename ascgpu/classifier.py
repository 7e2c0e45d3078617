"""A trained classifier, from files or samples to labels."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from ascgpu import model_file, onnx_file
from ascgpu.core.errors import BadFile, Silent, UserError, listing
from ascgpu.core.settings import Count, checked, whole
from ascgpu.data.corpus import Clip, Corpus, require_corpus
from ascgpu.data.readers.lists import origins_of
from ascgpu.evaluating import evaluate
from ascgpu.evaluation.results import Results
from ascgpu.features.tiles import Duration
from ascgpu.features.views import Summary, pooled
from ascgpu.pipeline.clips import Clips
from ascgpu.prediction import SILENT, Prediction, Predictor, first_device, warn_of
from ascgpu.reading import Place, find
from ascgpu.runtime import session
from ascgpu.runtime.console import log
from ascgpu.runtime.modes import in_default_modes
from ascgpu.runtime.options import Runtime
from ascgpu.survey.events import EventFinder
from ascgpu.survey.field_survey import FieldSurvey, survey
from ascgpu.survey.timeline import arriving, smoothed
from ascgpu.survey.totals import Event, SurveyedFile
from ascgpu.systems.base import set_to_evaluate
from ascgpu.systems.open_set import BAND_PROFILE, NoRejection

_Rate = Annotated[int, whole(1, 768_000)]


def _named(failure: BadFile, clip: Clip, is_listed: bool = False) -> BadFile:
    """The cause, after the name of the file or the array."""
    array = f"Clip {clip.name}" if is_listed else "The clip"
    return BadFile(f"{array if clip.samples else clip.path} {failure}")


@dataclass(frozen=True, repr=False)
class Classifier(Predictor):
    """A recording is a path or, with its `rate`, an array or tensor of samples."""

    def __repr__(self) -> str:
        title = self.title if len(self.title) <= 60 else f"{self.title[:57]}..."
        facts = f"{title}, {len(self.classes)} classes: {listing(self.classes, 3)}"
        is_unscored = isinstance(self.familiarity, NoRejection)
        return f"Classifier({'; '.join([facts, *self.caveats]) if is_unscored else facts})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a `.safetensors` file, which holds no code."""
        if (target := Path(path).expanduser()).is_dir():
            raise UserError(f"{path} is a folder. Give a file, such as model.safetensors.")
        model_file.write(self, target)

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """A network as one ONNX file, from a clip's samples to the probabilities of `assess`."""
        if (target := Path(path).expanduser()).is_dir():
            raise UserError(f"{path} is a folder. Give a file, such as model.onnx.")
        if target.exists() and not overwrite:
            raise UserError(f"{path} exists. Choose another name, or ask to overwrite it.")
        onnx_file.write(self, target)

    @staticmethod
    def load(path: str | os.PathLike[str], runtime: Runtime) -> Classifier:
        device = first_device(runtime)
        loaded = model_file.read(Path(path).expanduser(), device)
        if not isinstance(loaded, Classifier):
            raise UserError(f"{path} holds no classifier.")
        set_to_evaluate(loaded.model)  # an older file may hold a module in training mode
        return replace(loaded, device=device, runtime=runtime)

    def _clips(self, recordings: Iterable[Any] | Corpus, rate: int | None) -> list[Clip]:
        if isinstance(recordings, Corpus):
            return recordings.clips
        if isinstance(recordings, str | os.PathLike):
            recordings = [recordings]
        if rate is None and self.source.input != "audio":
            rate = self.source.rate
        origins = origins_of(recordings, rate, self.source.input)
        return [Clip.of(origin, str(place)) for place, origin in enumerate(origins)]

    def predict_each(
        self, recordings: Iterable[Any] | Corpus, rate: int | None = None
    ) -> Iterator[Prediction | BadFile]:
        """For each recording in turn, its prediction or what is wrong with it."""
        return (outcome for _, outcome in self.predict_clips(self._clips(recordings, rate)))

    def predict(self, recording: Any, rate: int | None = None) -> Prediction:
        """Label one recording."""
        ((clip, outcome),) = self.predict_clips(self._clips([recording], rate))
        if isinstance(outcome, BadFile):
            raise _named(outcome, clip) from outcome
        return outcome

    def predict_samples(self, samples: Tensor | np.ndarray, rate: int | None = None) -> Prediction:
        """Label samples, by default at the model's own rate; or an array model's frames."""
        return self.predict(samples, self.source.rate if rate is None else rate)

    def timeline(
        self,
        recording: Any,
        window: float | None = None,
        hop: float | None = None,
        rate: int | None = None,
        *,
        smooth: int = 1,
    ) -> Iterator[tuple[float, float, Prediction]]:
        """Start, end and prediction of each window of a recording, which is read as it goes.

        Each window's probabilities are the mean of the `smooth` around it, an odd number.
        """
        if not checked("smooth", smooth, Count) % 2:
            raise UserError(f"smooth must be an odd number of windows; got {smooth}.")
        clips, windows = self._clips([recording], rate), self.windows(window, hop)

        def rows() -> Iterator[tuple[float, float, Prediction]]:
            for clip, outcome in self.predict_clips(clips, windows):
                if isinstance(outcome, BadFile):
                    raise _named(outcome, clip) from outcome
                yield clip.start, clip.end or 0.0, outcome

        return smoothed(rows(), self, smooth // 2) if smooth > 1 else rows()

    def stream(
        self,
        chunks: Iterable[Any],
        rate: int,
        window: float | None = None,
        hop: float | None = None,
    ) -> Iterator[tuple[float, float, Prediction]]:
        """The `timeline` of samples that come in chunks of any size, window by window."""
        rate, windows = checked("rate", rate, _Rate), self.windows(window, hop)
        return arriving(self, chunks, rate, windows, Predictor.predict_batch)

    def stream_events(
        self,
        chunks: Iterable[Any],
        rate: int,
        *,
        window: float | None = 20,
        min_probability: float | None = None,
    ) -> Iterator[Event]:
        """A detector's `events` in samples that come in chunks. Each waits for its window's end."""
        if not self.detects_events:
            raise UserError("Only a detector streams events. Use stream, which labels windows.")
        finder = EventFinder.of(self, window, None, min_probability)
        return finder.streamed(chunks, checked("rate", rate, _Rate))

    def events(
        self,
        recording: Any,
        rate: int | None = None,
        *,
        window: float | None = None,
        hop: float | None = None,
        min_probability: float | None = None,
    ) -> list[Event]:
        """The runs of a class that pass its threshold, or else `min_probability`.

        A detector's may overlap. Another model's go from end to end, and the rest are "unknown".
        """
        (clip,) = self._clips([recording], rate)
        finder, remarks = EventFinder.of(self, window, hop, min_probability), dict[Path, str]()
        (scan,) = finder.scans([clip], remarks=remarks)
        if isinstance(scan, BadFile):
            raise _named(scan, clip) from scan
        warn_of(remarks)
        return finder.events(scan.runs)

    def survey(
        self,
        recordings: Place | Iterable[Place] | Corpus,
        *,
        window: float | None = None,
        hop: float | None = None,
        min_probability: float | None = None,
        workers: int | None = None,
        on_file: Callable[[Path, SurveyedFile | BadFile], None] = lambda path, outcome: None,
    ) -> FieldSurvey:
        """The events and totals of files, folders or tables of paths. Bad files stop no other.

        On a CPU, `workers` take a file each and share torch's threads; by default up to four.
        `on_file` is told of each file as soon as it is done.
        """
        finder = EventFinder.of(self, window, hop, min_probability)
        if not isinstance(recordings, Corpus):
            recordings = find(recordings, input=self.source.input)
            if recordings.failures and not recordings.clips:
                raise UserError("\n".join(recordings.failures.values()))
            for note in *recordings.failures.values(), *recordings.notes:
                log.warning(note)
        return survey(finder, recordings.clips, checked("workers", workers, Count | None), on_file)

    @torch.no_grad()
    def _vectors(self, clips: Clips) -> Tensor:
        if (vectors := self.model.embed(clips)) is not None:
            return vectors
        others = BAND_PROFILE, Duration()
        used = [wanted for wanted in self.inputs if wanted not in others] or others[:1]
        parts = [
            clips[wanted].means() if isinstance(wanted, Summary) else pooled(clips[wanted])
            for wanted in used
        ]
        return torch.cat(parts, 1)

    def _audible(
        self, clips: list[Clip], allow_silence: bool
    ) -> Iterator[tuple[Classifier, Clips]]:
        """The batches that hold a usable clip. A bad one raises."""
        if not clips:
            raise UserError("There are no recordings in the list.")
        for placed, batch in self.batches(clips):
            warn_of(batch.remarks)
            for _, (clip, cause) in sorted(batch.failures.items()):
                if not (allow_silence and isinstance(cause, Silent)):
                    raise _named(cause, clip, is_listed=True)
            if len(batch):
                yield placed, batch

    @in_default_modes
    def assess(
        self, recordings: Iterable[Any], rate: int | None = None, *, allow_silence: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities [recordings, classes], given that each is of a known class; and flags.

        A silent recording is an error or, with `allow_silence`, has equal probabilities.
        """
        clips = self._clips(recordings, rate)
        probabilities = np.full((len(clips), len(self.classes)), 1 / len(self.classes))
        flags = np.full(len(clips), SILENT, object)
        for placed, batch in self._audible(clips, allow_silence):
            probabilities[batch.places], flags[batch.places] = placed.assess_batch(batch)
        return probabilities, flags.astype(str)

    @in_default_modes
    def embed(
        self, recordings: Iterable[Any], rate: int | None = None, *, allow_silence: bool = False
    ) -> np.ndarray:
        """A vector for each recording: [recordings, values] float32.

        The ensemble's are of unit length, in the space where it compares clips. Other systems give
        the means and deviations of their features. Silence is an error or, with `allow_silence`,
        zeros.
        """
        clips = self._clips(recordings, rate)
        found = [
            (b.places, placed._vectors(b)) for placed, b in self._audible(clips, allow_silence)
        ]
        if not found:  # only a vector of the silence itself can tell the width
            ((placed, batch),) = self.batches(clips[:1], keep_silence=True)
            return np.zeros((len(clips), placed._vectors(batch).shape[1]), np.float32)
        vectors = np.zeros((len(clips), found[0][1].shape[1]), np.float32)
        for places, of_batch in found:
            vectors[places] = of_batch.float().cpu().numpy()
        return vectors

    def evaluate(self, data: Corpus) -> Results:
        """Score it on other labelled recordings, which may lack classes or have new ones."""
        require_corpus(data)
        placed = self.placed_for([clip.origin for clip in data.clips])
        with session.started(replace(self.runtime, device=str(placed.device))):
            return evaluate(placed, data)
