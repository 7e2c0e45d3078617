"""From clips to predictions: what a trained model needs for that, and what it says of one clip."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import torch

from ascgpu.audio.arrays import Origin
from ascgpu.audio.cursor import Windows
from ascgpu.audio.formats import SHORTEST, Source
from ascgpu.core.errors import BadFile, Silent, UserError
from ascgpu.core.frames import download
from ascgpu.core.plain import moved
from ascgpu.core.settings import checked, number
from ascgpu.data.corpus import UNKNOWN, Clip
from ascgpu.evaluation.results import Results
from ascgpu.evaluation.thresholds import Thresholds
from ascgpu.evaluation.training_set import TrainingSet
from ascgpu.features.base import Input
from ascgpu.features.tiles import Duration, durations_of
from ascgpu.pipeline.batches import batches
from ascgpu.pipeline.clips import Clips
from ascgpu.pipeline.reading import decoded_size
from ascgpu.report.record import Detection
from ascgpu.runtime import devices, memory
from ascgpu.runtime.console import log
from ascgpu.runtime.modes import in_default_modes
from ascgpu.runtime.options import Runtime
from ascgpu.systems.base import Model
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.detector import DetectorModel
from ascgpu.systems.open_set import OpenSet

_USUAL_WINDOW = 5.0  # seconds, for a model that does not remember its clips' length
# Starting CUDA takes seconds, in which a CPU gets through about this many bytes of audio.
_WORTH_A_GPU = 1 << 30
_Seconds = Annotated[float, number(SHORTEST)]
SILENT, UNFAMILIAR, IMPROBABLE = "silent", "unfamiliar", "improbable"


@dataclass(frozen=True)
class Prediction:
    label: str  # empty for silence
    probability: float
    flag: str  # empty, "silent", or "unfamiliar": the label is then a guess, at chance
    probabilities: dict[str, float] = field(repr=False)
    seconds: float = field(default=0.0, repr=False, compare=False)  # of the clip, unless silent

    def top(self, count: int) -> list[tuple[str, float]]:
        """The most probable classes, with their probabilities. A flagged prediction has none."""
        ranked = sorted(self.probabilities.items(), key=lambda entry: -entry[1])
        return [] if self.flag in (SILENT, UNFAMILIAR) else ranked[:count]

    def at_least(self, probability: float) -> Prediction:
        """Itself; or "unknown", if it is flagged or less probable than this."""
        if not self.flag and self.probability >= probability:
            return self
        return replace(self, label=unknown_beside(self.probabilities), flag=self.flag or IMPROBABLE)


def warn_of(remarks: dict[Path, str]) -> None:
    for path, remark in remarks.items():
        log.warning(f"{path} {remark}; that was used.")


def unknown_beside(classes: Iterable[str]) -> str:
    return f"({UNKNOWN})" if UNKNOWN in classes else UNKNOWN


def first_device(runtime: Runtime) -> torch.device:
    """With `device="auto"` a model stays on the CPU until a job is worth starting a GPU for."""
    is_auto = runtime.device == "auto"
    return devices.CPU if is_auto else devices.choose(runtime.device, runtime.gpus)[0]


@dataclass(frozen=True, repr=False)
class Predictor:
    """The core of a `Classifier`, on which surveys and evaluations build."""

    classes: tuple[str, ...]
    source: Source
    inputs: tuple[Input, ...]
    model: Model
    calibration: Calibration
    familiarity: OpenSet
    caveats: tuple[str, ...]  # of the scores on which it was calibrated
    # Models of format version 1 lack these three.
    system: str | None = None  # the call that makes its settings
    clip_seconds: float | None = None  # the usual length of its training clips
    training_set: TrainingSet | None = None
    # Of a model that was trained on spans: what it learnt by surveying held-out recordings.
    background: str | None = None  # the class of all that had no label
    thresholds: Thresholds | None = None
    held_out: dict[str, Detection] | None = None  # by class, if its false alarms were measured
    # The rest is not saved.
    results: Results | None = field(default=None, compare=False)  # of `fit`'s cross-validation
    device: torch.device = field(default=devices.CPU, compare=False)  # where its tensors are
    runtime: Runtime = field(default_factory=lambda: Runtime(device="cpu"), compare=False)

    @property
    def title(self) -> str:
        return self.system or type(self.model).__name__.removesuffix("Model")

    @property
    def detects_events(self) -> bool:
        """Whether it is a detector, whose events may overlap and leave gaps."""
        return isinstance(self.model, DetectorModel)

    @property
    def unknown(self) -> str:
        """The label of what it gives to no class: "unknown", unless a class has that name."""
        return unknown_beside(self.classes)

    def placed_for(self, origins: Sequence[Origin]) -> Self:
        """Itself, or a copy on a GPU if `device="auto"` and these recordings are worth that."""
        if self.runtime.device != "auto" or self.device != devices.CPU:
            return self
        if not torch.cuda.is_initialized() and sum(map(decoded_size, origins)) < _WORTH_A_GPU:
            return self
        return self._on_gpu or self

    @cached_property
    def _on_gpu(self) -> Self | None:
        """Kept, so that the model is uploaded once."""
        device = devices.choose("auto", self.runtime.gpus)[0]
        return None if device == devices.CPU else self._moved(device, self.runtime)

    @in_default_modes
    def _moved(self, device: torch.device, runtime: Runtime) -> Self:
        return replace(moved(self, device), results=self.results, device=device, runtime=runtime)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle opens without a GPU, and then finds one as `device="auto"` does."""
        portable = self
        if self.device != devices.CPU:
            with suppress(UserError):  # a plugin's model that cannot be saved cannot be moved
                portable = self._moved(devices.CPU, replace(self.runtime, device="auto", gpus=None))
        return {part.name: getattr(portable, part.name) for part in fields(self)}

    def decide(self, probabilities: np.ndarray, flag: str = "", seconds: float = 0.0) -> Prediction:
        """The prediction for these class probabilities."""
        best = int(np.argmax(probabilities))
        if flag:  # the label is then a guess, which no probability should seem to support
            probabilities = np.full(len(self.classes), 1 / len(self.classes))
        by_class = dict(zip(self.classes, probabilities.tolist(), strict=True))
        if flag == SILENT:
            return Prediction("", 0.0, flag, by_class)
        return Prediction(self.classes[best], by_class[self.classes[best]], flag, by_class, seconds)

    def windows(self, window: float | None, hop: float | None) -> Windows:
        """By default they are as long as the training clips, and follow each other."""
        if window is None:
            window = max(SHORTEST, float(f"{self.clip_seconds or _USUAL_WINDOW:.2g}"))
            if not self.clip_seconds:
                log.warning(f"This older model has no clip length, so windows are {window:g} s.")
        window = checked("window", window, _Seconds)
        return Windows(window, window if hop is None else checked("hop", hop, _Seconds))

    @in_default_modes
    def batches(
        self, clips: Sequence[Clip], windows: Windows | None = None, keep_silence: bool = False
    ) -> Iterator[tuple[Self, Clips]]:
        """The features of each batch, and itself on their device."""
        placed = self.placed_for([clip.origin for clip in clips])
        inputs = [*dict.fromkeys([*placed.inputs, Duration()])]
        budget = memory.Budget(self.runtime.memory_gb, self.runtime.gpu_memory_gb)
        steps = batches(
            clips, inputs, placed.source, placed.device, windows=windows, keep_silence=keep_silence
        )
        while True:
            with memory.limited_to(budget):  # which must not hold while the caller works
                if (batch := next(steps, None)) is None:
                    return
            yield placed, batch

    @in_default_modes
    @torch.no_grad()
    def assess_batch(self, clips: Clips) -> tuple[np.ndarray, list[str]]:
        """Calibrated probabilities [clips, classes], and each clip's flag."""
        assessment = self.model.assess(clips)
        is_unfamiliar = self.familiarity.is_unfamiliar(clips, assessment)
        scores, flagged = download([assessment.scores.contiguous(), is_unfamiliar])
        return self.calibration(scores), [UNFAMILIAR if flag else "" for flag in flagged.tolist()]

    def predict_batch(self, clips: Clips) -> Iterator[tuple[Clip, Prediction | BadFile]]:
        """Each clip that was asked for, with its prediction or what is wrong with it."""
        predictions = []
        if len(clips):
            seconds = durations_of(clips.inputs)[:, 1].tolist()
            predictions = [*map(self.decide, *self.assess_batch(clips), seconds, strict=True)]
        for clip, outcome in clips.in_order(predictions):
            if isinstance(outcome, Silent):
                outcome = self.decide(np.ones(len(self.classes)), SILENT)
            yield clip, outcome

    def predict_clips(
        self, clips: Sequence[Clip], windows: Windows | None = None
    ) -> Iterator[tuple[Clip, Prediction | BadFile]]:
        for placed, batch in self.batches(clips, windows):
            warn_of(batch.remarks)
            yield from placed.predict_batch(batch)
