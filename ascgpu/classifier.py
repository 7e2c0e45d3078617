"""A trained classifier, from files or samples to labels."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ascgpu.audio.arrays import Origin
from ascgpu.audio.batches import Piece, Request, decoded_size
from ascgpu.audio.cutting import Windows
from ascgpu.audio.source import SHORTEST, Source
from ascgpu.core.errors import BadFile, Silent, UserError, listing
from ascgpu.core.settings import Count, checked, number, whole
from ascgpu.core.tensors import moved
from ascgpu.data.lists import origins_of
from ascgpu.features.base import Input, Summary
from ascgpu.features.inputs import Duration
from ascgpu.features.pipeline import Computed, stream
from ascgpu.features.transforms.views import pooled
from ascgpu.library import model_file
from ascgpu.library.prediction import SILENT, UNFAMILIAR, Prediction, unknown_beside
from ascgpu.runtime import devices, session
from ascgpu.runtime.console import log
from ascgpu.runtime.modes import in_default_modes
from ascgpu.runtime.options import Runtime
from ascgpu.systems.base import Clips, Model, plainness_of
from ascgpu.systems.models.calibration import Calibration
from ascgpu.systems.models.familiarity import BAND_PROFILE, Familiarity
from ascgpu.systems.models.recognition import Recognition

if TYPE_CHECKING:
    from ascgpu.data.corpus import Corpus
    from ascgpu.evaluation.overlap import TrainingSet
    from ascgpu.evaluation.results import Results
    from ascgpu.library.surveying import FieldSurvey
    from ascgpu.report.survey_totals import Event

_USUAL_WINDOW = 5.0  # seconds, for a model that does not remember its clips' length
# Starting CUDA takes seconds, in which a CPU gets through about this many bytes of audio.
_WORTH_A_GPU = 1 << 30
Outcome = TypeVar("Outcome")
_Seconds = Annotated[float, number(SHORTEST)]
_Rate = Annotated[int, whole(1, 768_000)]


@dataclass(frozen=True, repr=False)
class Classifier:
    """A recording is a path or, with its `rate`, an array or tensor of samples."""

    classes: tuple[str, ...]
    source: Source
    inputs: tuple[Input, ...]
    model: Model
    calibration: Calibration
    familiarity: Familiarity | Recognition
    caveats: tuple[str, ...]  # of the scores on which it was calibrated
    # Models of format version 1 lack these three.
    system: str | None = None  # the call that makes its settings
    clip_seconds: float | None = None  # the usual length of its training clips
    training_set: TrainingSet | None = None
    # The rest is not saved.
    results: Results | None = field(default=None, compare=False)  # of `fit`'s cross-validation
    device: torch.device = field(default=devices.CPU, compare=False)  # where its tensors are
    runtime: Runtime = field(default_factory=lambda: Runtime(device="cpu"), compare=False)

    @property
    def title(self) -> str:
        return self.system or type(self.model).__name__.removesuffix("Model")

    @property
    def unknown(self) -> str:
        """The label of what it gives to no class: "unknown", unless a class has that name."""
        return unknown_beside(self.classes)

    def __repr__(self) -> str:
        title = self.title if len(self.title) <= 60 else f"{self.title[:57]}..."
        return f"Classifier({title}, {len(self.classes)} classes: {listing(self.classes, 3)})"

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a `.safetensors` file, which holds no code."""
        if (target := Path(path).expanduser()).is_dir():
            raise UserError(f"{path} is a folder. Give a file, such as model.safetensors.")
        model_file.write(self, target)

    @staticmethod
    def load(path: str | os.PathLike[str], runtime: Runtime) -> Classifier:
        """With `device="auto"` it stays on the CPU until a job is worth starting a GPU for."""
        is_auto = runtime.device == "auto"
        device = devices.CPU if is_auto else devices.choose(runtime.device, runtime.gpus)[0]
        loaded = model_file.read(Path(path).expanduser(), device)
        if not isinstance(loaded, Classifier):
            raise UserError(f"{path} holds no classifier.")
        return replace(loaded, device=device, runtime=runtime)

    def placed_for(self, origins: Sequence[Origin]) -> Classifier:
        """Itself, or a copy on a GPU if `device="auto"` and these recordings are worth that."""
        if self.runtime.device != "auto" or self.device != devices.CPU:
            return self
        if not torch.cuda.is_initialized() and sum(map(decoded_size, origins)) < _WORTH_A_GPU:
            return self
        return self._on_gpu or self

    @cached_property
    def _on_gpu(self) -> Classifier | None:
        """Kept, so that the model is uploaded once."""
        device = devices.choose("auto", self.runtime.gpus)[0]
        return None if device == devices.CPU else self._moved(device, self.runtime)

    @in_default_modes
    def _moved(self, device: torch.device, runtime: Runtime) -> Classifier:
        return replace(moved(self, device), results=self.results, device=device, runtime=runtime)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle opens without a GPU, and then finds one as `device="auto"` does."""
        portable = self
        if self.device != devices.CPU:
            with suppress(UserError):  # a plugin's model that cannot be saved cannot be moved
                portable = self._moved(devices.CPU, replace(self.runtime, device="auto", gpus=None))
        return {part.name: getattr(portable, part.name) for part in fields(self)}

    def decide(self, probabilities: np.ndarray, flag: str = "") -> Prediction:
        """The prediction for these class probabilities."""
        best = int(np.argmax(probabilities))
        if flag:  # the label is then a guess, which no probability should seem to support
            probabilities = np.full(len(self.classes), 1 / len(self.classes))
        by_class = dict(zip(self.classes, probabilities.tolist(), strict=True))
        if flag == SILENT:
            return Prediction("", 0.0, flag, by_class)
        return Prediction(self.classes[best], by_class[self.classes[best]], flag, by_class)

    @torch.no_grad()
    def _assessed(self, clips: Clips) -> tuple[np.ndarray, list[str]]:
        """Calibrated probabilities [clips, classes], and each clip's flag."""
        scores, parts = self.model.score_parts(clips)
        if isinstance(self.familiarity, Recognition):
            plainness = plainness_of(parts)
            assert plainness is not None
            is_unfamiliar = self.familiarity.is_unfamiliar(scores, plainness)
        else:
            is_unfamiliar = self.familiarity.strangeness(clips) > 1
        flags = [UNFAMILIAR if unfamiliar else "" for unfamiliar in is_unfamiliar.tolist()]
        return self.calibration(scores), flags

    def _predictions(self, clips: Clips) -> list[Prediction]:
        return [*map(self.decide, *self._assessed(clips))]

    def _batches(
        self, requests: Sequence[Request], keep_silence: bool = False
    ) -> Iterator[tuple[Classifier, Computed]]:
        placed = self.placed_for([request.origin for request in requests])
        for batch in stream(
            requests, placed.inputs, placed.source, placed.device, None, keep_silence
        ):
            for piece in filter(lambda piece: piece.remark, batch.pieces):
                log.warning(f"{requests[piece.request].origin} {piece.remark}; that was used.")
            yield placed, batch

    @in_default_modes
    def predict_batches(
        self, requests: Sequence[Request]
    ) -> Iterator[tuple[Computed, list[tuple[Piece, Prediction | BadFile]]]]:
        """Each batch of features, and its clips with their predictions or what is wrong."""
        silence = self.decide(np.full(len(self.classes), 1 / len(self.classes)), SILENT)
        for placed, batch in self._batches(requests):
            predictions = iter(
                placed._predictions(Clips.unnamed(batch.inputs)) if batch.usable else ()
            )
            outcomes = [
                (p, silence if isinstance(p.failure, Silent) else p.failure or next(predictions))
                for p in batch.pieces
                if p.failure or p.format
            ]
            yield batch, outcomes

    def predict_pieces(
        self, requests: Sequence[Request]
    ) -> Iterator[tuple[Piece, Prediction | BadFile]]:
        """Each clip of the requests in turn, with its prediction or what is wrong with it."""
        for _, outcomes in self.predict_batches(requests):
            yield from outcomes

    def _requests(self, recordings: Iterable[Any], rate: int | None) -> list[Request]:
        if isinstance(recordings, str | os.PathLike):
            recordings = [recordings]
        if rate is None and self.source.input != "audio":
            rate = self.source.rate
        return [*map(Request, origins_of(recordings, rate, self.source.input))]

    def predict_each(
        self, recordings: Iterable[Any], rate: int | None = None
    ) -> Iterator[Prediction | BadFile]:
        """For each recording in turn, its prediction or what is wrong with it."""
        return (outcome for _, outcome in self.predict_pieces(self._requests(recordings, rate)))

    def predict(self, recording: Any, rate: int | None = None) -> Prediction:
        """Label one recording."""
        (request,) = self._requests([recording], rate)
        ((_, outcome),) = self.predict_pieces([request])
        if isinstance(outcome, BadFile):
            raise named(outcome, request) from outcome
        return outcome

    def predict_samples(self, samples: Tensor | np.ndarray, rate: int | None = None) -> Prediction:
        """Label samples, by default at the model's own rate; or an array model's frames."""
        return self.predict(samples, self.source.rate if rate is None else rate)

    def windows(self, window: float | None, hop: float | None) -> Windows:
        """By default they are as long as the training clips, and follow each other."""
        if window is None:
            window = max(SHORTEST, float(f"{self.clip_seconds or _USUAL_WINDOW:.2g}"))
            if not self.clip_seconds:
                log.warning(f"This older model has no clip length, so windows are {window:g} s.")
        window = checked("window", window, _Seconds)
        return Windows(window, window if hop is None else checked("hop", hop, _Seconds))

    def timeline(
        self,
        recording: Any,
        window: float | None = None,
        hop: float | None = None,
        rate: int | None = None,
    ) -> Iterator[tuple[float, float, Prediction]]:
        """Start, end and prediction of each window of a recording, which is read as it goes."""
        cutting = self.windows(window, hop)
        (request,) = self._requests([recording], rate)
        for piece, outcome in self.predict_pieces([replace(request, cutting=cutting)]):
            if isinstance(outcome, BadFile):
                raise named(outcome, request) from outcome
            yield piece.start, piece.end or 0.0, outcome

    def stream(
        self,
        chunks: Iterable[Any],
        rate: int,
        window: float | None = None,
        hop: float | None = None,
    ) -> Iterator[tuple[float, float, Prediction]]:
        """The `timeline` of samples that come in chunks of any size, window by window."""
        from ascgpu.library.streaming import stream

        return stream(self, chunks, checked("rate", rate, _Rate), self.windows(window, hop))

    def events(
        self,
        recording: Any,
        rate: int | None = None,
        *,
        window: float | None = None,
        hop: float | None = None,
        min_probability: float | None = None,
    ) -> list[Event]:
        """Runs of a class, end to end. What is flagged, or by default under 0.5, is "unknown"."""
        from ascgpu.library.events import EventFinder

        (request,) = self._requests([recording], rate)
        (outcome,) = EventFinder.of(self, window, hop, min_probability).each([request.origin])
        if isinstance(outcome, BadFile):
            raise named(outcome, request) from outcome
        return outcome

    def survey(
        self,
        recordings: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        window: float | None = None,
        hop: float | None = None,
        min_probability: float | None = None,
        workers: int = 1,
    ) -> FieldSurvey:
        """The events and totals of files, folders or tables of paths. Bad files stop no other.

        On a CPU, many files go quickest with `torch.set_num_threads(1)` and a worker for each core.
        """
        from ascgpu.library.events import EventFinder
        from ascgpu.library.surveying import survey

        return survey(
            EventFinder.of(self, window, hop, min_probability),
            recordings,
            checked("workers", workers, Count),
        )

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

    def _of_audible(
        self,
        work: Callable[[Classifier, Clips], Outcome],
        requests: Sequence[Request],
        allow_silence: bool,
        keep_silence: bool = False,
    ) -> Iterator[tuple[list[int], Outcome]]:
        """For each batch: the places of its audible clips, and `work` on them. Bad ones raise."""
        if not requests:
            raise UserError("There are no recordings in the list.")
        for placed, batch in self._batches(requests, keep_silence):
            for piece in batch.pieces:
                if piece.failure and not (allow_silence and isinstance(piece.failure, Silent)):
                    raise named(piece.failure, requests[piece.request], piece.request)
            if places := [piece.request for piece in batch.usable]:
                yield places, work(placed, Clips.unnamed(batch.inputs))

    @in_default_modes
    def assess(
        self, recordings: Iterable[Any], rate: int | None = None, *, allow_silence: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities [recordings, classes], given that each is of a known class; and flags.

        A silent recording is an error or, with `allow_silence`, has equal probabilities.
        """
        requests = self._requests(recordings, rate)
        probabilities = np.full((len(requests), len(self.classes)), 1 / len(self.classes))
        flags = np.full(len(requests), SILENT, object)
        for places, assessed in self._of_audible(Classifier._assessed, requests, allow_silence):
            probabilities[places], flags[places] = assessed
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
        requests = self._requests(recordings, rate)
        batches = [*self._of_audible(Classifier._vectors, requests, allow_silence)]
        # If all are silent, only a vector of the silence itself can tell the width.
        (_, some), *_ = batches or self._of_audible(
            Classifier._vectors, requests[:1], False, keep_silence=True
        )
        vectors = np.zeros((len(requests), some.shape[1]), np.float32)
        for places, of_batch in batches:
            vectors[places] = of_batch.float().cpu().numpy()
        return vectors

    def evaluate(self, data: Corpus) -> Results:
        """Score it on other labelled recordings, which may lack classes or have new ones."""
        from ascgpu.library.evaluating import evaluate

        placed = self.placed_for([clip.origin for clip in getattr(data, "clips", ())])
        with session.started(replace(self.runtime, device=str(placed.device))):
            return evaluate(placed, data)


def named(failure: BadFile, request: Request, place: int | None = None) -> BadFile:
    """The cause, after the name of the file or the array."""
    array = "The clip" if place is None else f"Clip {place}"
    return BadFile(f"{request.origin if isinstance(request.origin, Path) else array} {failure}")
