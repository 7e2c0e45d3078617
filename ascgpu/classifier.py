"""A trained classifier, from files to labels, and its file format."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
import xxhash
from torch import Tensor

from ascgpu.core import files, kinds
from ascgpu.core.errors import BadFile, UserError
from ascgpu.core.frames import Frames
from ascgpu.data.recording import Header, conform, read, require_suitable, windows
from ascgpu.data.silence import Silent, without_silence
from ascgpu.data.source import Source
from ascgpu.features.base import Input
from ascgpu.features.extraction import extract
from ascgpu.parallel import each, serial_ops
from ascgpu.runtime import devices
from ascgpu.systems.base import Clips, Model
from ascgpu.systems.calibration import Calibration
from ascgpu.systems.familiarity import Familiarity

FORMAT_VERSION = 1
SILENT, UNFAMILIAR = "silent", "unfamiliar"
_BATCH = 32


@dataclass(frozen=True)
class Prediction:
    label: str  # empty for silence
    probability: float
    flag: str  # empty, "silent", or "unfamiliar": the label is then a guess, at chance
    probabilities: dict[str, float]


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    state = xxhash.xxh3_128(description.encode())
    for name in sorted(tensors):
        state.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()


@dataclass(frozen=True)
class Classifier:
    classes: tuple[str, ...]
    source: Source
    inputs: tuple[Input, ...]
    model: Model
    calibration: Calibration
    familiarity: Familiarity
    caveats: tuple[str, ...]  # of the scores on which it was calibrated
    device: torch.device = field(default=torch.device("cpu"), compare=False)

    def save(self, path: Path) -> None:
        tensors: dict[str, Tensor] = {}
        description = json.dumps(kinds.describe(self, tensors))
        tensors = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
        metadata = {"format_version": str(FORMAT_VERSION), "ascgpu": description}
        metadata["checksum"] = _checksum(description, tensors)
        files.write(path, safetensors.torch.save(tensors, metadata))

    @staticmethod
    def load(path: str | Path, device: str = "auto") -> Classifier:
        path, place = Path(path), devices.choose(device)
        path = path / "model.safetensors" if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"There is no model at {path}. Training writes one unless final=false.")
        damaged = UserError(f"{path} is damaged or no ascgpu model. Copy it again, or retrain.")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            version, description = int(metadata["format_version"]), metadata["ascgpu"]
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise damaged from error
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, newer than this release's "
                f"{FORMAT_VERSION}. Upgrade ascgpu."
            )
        if metadata.get("checksum") != _checksum(description, tensors):
            raise damaged
        loaded = kinds.build(json.loads(description), {k: v.to(place) for k, v in tensors.items()})
        devices.warm_up(place)
        return replace(loaded, device=place)

    def _inputs_of(self, data: np.ndarray) -> list[Tensor] | None:
        """None for silence."""
        try:
            sound, joins = without_silence(data, self.source)
            return extract(self.inputs, sound, self.source, self.device, joins)
        except Silent:
            return None

    def decide(self, probabilities: np.ndarray, flag: str = "") -> Prediction:
        """The prediction for these class probabilities."""
        best = int(np.argmax(probabilities))
        by_class = dict(zip(self.classes, map(float, probabilities), strict=True))
        if flag == SILENT:
            return Prediction("", 0.0, flag, by_class)
        chance = 1 / len(self.classes) if flag else float(probabilities[best])
        return Prediction(self.classes[best], chance, flag, by_class)

    @serial_ops()
    def _predictions(self, batch: list[list[Tensor] | None]) -> list[Prediction]:
        found = [self.decide(np.full(len(self.classes), 1 / len(self.classes)), SILENT)] * len(
            batch
        )
        places = [place for place, own in enumerate(batch) if own]
        if places:
            columns = zip(*filter(None, batch), strict=True)
            unnamed = np.full(len(places), "")
            clips = Clips(
                dict(zip(self.inputs, map(Frames.of, columns), strict=True)), unnamed, unnamed
            )
            chances = self.calibration(self.model.score(clips))
            strange = (self.familiarity.strangeness(clips) > 1).tolist()
            for place, own, odd in zip(places, chances, strange, strict=True):
                found[place] = self.decide(own, UNFAMILIAR if odd else "")
        return found

    def predict_each(self, paths: Iterable[str | Path]) -> Iterator[Prediction | BadFile]:
        """For each file in turn, its prediction or what is wrong with it."""

        def prepare(path: str | Path) -> list[Tensor] | BadFile | None:
            try:
                return self._inputs_of(read(Path(path), self.source))
            except BadFile as error:
                return error

        remaining = iter(paths)
        while batch := each(prepare, islice(remaining, _BATCH)):
            good = iter(self._predictions([own for own in batch if not isinstance(own, BadFile)]))
            yield from (own if isinstance(own, BadFile) else next(good) for own in batch)

    def predict(self, path: str | Path) -> Prediction:
        """Label one file."""
        (found,) = self.predict_each([path])
        if isinstance(found, BadFile):
            raise BadFile(f"{path} {found}") from found
        return found

    def predict_samples(self, samples: Tensor | np.ndarray, rate: int | None = None) -> Prediction:
        """Label float samples [L] or [L, channels], or an array model's [frames, values]."""
        data = torch.as_tensor(samples, device="cpu").detach()
        audio, rate = self.source.input == "audio", rate or self.source.rate
        if (
            not (data.is_floating_point() and data.numel())
            or data.ndim not in (1, 2)
            or (audio and data.shape[0] < data.shape[-1])
        ):
            raise UserError(
                f"Expected floats shaped [length, channels], got {data.dtype} {[*data.shape]}."
            )
        values = data.float().reshape(len(data), -1).contiguous().numpy()
        require_suitable(Header(rate, *values.shape), self.source)
        with serial_ops():
            return self._predictions([self._inputs_of(conform(values, rate, self.source))])[0]

    def timeline(
        self, path: str | Path, window: float, hop: float | None = None
    ) -> Iterator[tuple[float, float, Prediction]]:
        """Start, end and prediction of each window of a recording, read a few at a time."""
        stretches = windows(Path(path), self.source, window, hop or window)
        step = int(np.clip(240 // window, 1, 256))
        while batch := list(islice(stretches, step)):
            inputs = each(lambda w: self._inputs_of(conform(w.data, w.rate, self.source)), batch)
            for stretch, prediction in zip(batch, self._predictions(inputs), strict=True):
                yield stretch.start, stretch.end, prediction
