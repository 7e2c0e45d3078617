"""A network with a probability for each class at each step of time. Classes may overlap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from ascgpu.audio.cursor import Windows
from ascgpu.audio.formats import SHORTEST
from ascgpu.core.errors import UserError
from ascgpu.core.frames import Frames, upload
from ascgpu.core.settings import INSTANCE, Count, Positive, described, number, whole
from ascgpu.features.call_spectrum import CallSpectrum
from ascgpu.pipeline.clips import Clips
from ascgpu.runtime.devices import has_bfloat16
from ascgpu.systems.base import DataFacts, Minibatch, Model, System, Task
from ascgpu.systems.call_crops import BLOCK, call_crops, heard, is_flat, noise_floors
from ascgpu.systems.layers import Convolution, for_scoring, muon_and_adamw
from ascgpu.systems.network import Network, NetworkModel

STEP = 2  # frames for each output
_WINDOW, _MARGIN = 6144, 96  # frames. Outputs this near a window's edge lack their context
# Steps for one class, which grow with the root of the classes. Few recordings need fewer.
_STEPS, _FEWEST_STEPS, _MOST_STEPS = 500, 150, 2400
_CROP = 160  # frames
_POOLED, _CONTEXT = 4, 8  # steps that are averaged, and how many of those count on either side
_TAUGHT = 0.7  # the share of the final network's targets that the folds' networks give
_CROP_LOSS = 0.1  # the weight of whether a class is in a crop at all
_GPU_FRAMES = 1 << 17  # in one pass. A CPU takes one clip, which stays in its cache


@dataclass(frozen=True, kw_only=True)
class Detector(Network):
    """For labelled spans, of one class or more."""

    features: Annotated[CallSpectrum, INSTANCE, described("call_spectrum")] = field(
        default_factory=CallSpectrum
    )
    channels: Count = 32  # of the layers over time and bands
    units: Count = 96  # of the layers over time alone
    batch: Annotated[int, whole(2, 1_000_000)] = 12
    crop_seconds: Positive | None = None  # type: ignore[assignment]  # None: 160 frames
    learning_rate: Positive = 6e-3  # of AdamW
    muon_rate: Positive = 0.02
    weight_decay: Annotated[float, number(0)] = 0.1
    mixup: Annotated[float, number(0)] = 0.0

    detects_events: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "spectrum_mixing", "band_mask", "time_mask":
            if getattr(self, name):
                raise UserError(f"The detector alters its crops itself. Leave out {name}.")

    def suited_to(self, data: DataFacts) -> System:
        if data.call_seconds is None:
            raise UserError(
                "system=detector needs labelled spans (data=spans, or a table with the columns "
                "start and end), and cannot be a part of another system."
            )
        return replace(
            self, features=self.features.suited_to(data.call_seconds, data.rate, data.bandwidth)
        )

    @property
    def window_seconds(self) -> float:
        """Of the windows that it trains on, each with one noise floor."""
        return max(BLOCK * self.features.framing.hop, 4 * SHORTEST)

    def build(self, width: int, classes: int) -> nn.Module:
        """From `heard` [crops, frames, width, 2] to logits [crops, steps, classes]."""
        return _CallNetwork(width, classes, self.channels, self.units)

    def crop(self, task: Task) -> int:
        frames = self.crop_seconds / self.features.framing.hop if self.crop_seconds else _CROP
        return STEP * max(1, round(frames / STEP))

    def minibatches(self, task: Task) -> Iterator[Minibatch]:
        frames, hop = task.clips[self.features], self.features.framing.hop
        teachers = [model for model in task.teachers if isinstance(model, DetectorModel)]
        for batch in call_crops(task, frames, hop, self.batch, self.crop(task)):
            if teachers:
                # The loss is linear in its targets, so one at a time teaches what their mean would.
                teacher = teachers[int(torch.randint(len(teachers), ()))]
                with torch.no_grad(), teacher.quickly():
                    taught = teacher.module(batch.frames).sigmoid().repeat_interleave(STEP, 1)
                shares = _TAUGHT * batch.mask[..., None]
                batch = batch._replace(targets=batch.targets.lerp(taught, shares))
            yield batch

    def loss(self, outputs: Tensor, batch: Minibatch) -> Tensor:
        logits = outputs.float()
        targets = batch.targets.unflatten(1, (-1, STEP)).mean(2)
        known = batch.mask.unflatten(1, (-1, STEP)).all(2, keepdim=True).float().maximum(targets)
        by_step = functional.binary_cross_entropy_with_logits(logits, targets, known)
        highest = (logits - 20 * (1 - known)).amax(1)
        by_crop = functional.binary_cross_entropy_with_logits(highest, targets.amax(1))
        return by_step + _CROP_LOSS * by_crop

    def optimiser(self, module: nn.Module) -> list[Optimizer]:
        return muon_and_adamw(module, self.muon_rate, self.learning_rate, self.weight_decay)

    def usual_length(self, task: Task, epoch: float) -> int:
        """The final network takes twice as many, as it has more to learn from."""
        steps = min(_STEPS * math.sqrt(max(1, len(task.classes) - 1)), _MOST_STEPS)
        steps = min(steps, max(_FEWEST_STEPS, self.usual_epochs * epoch))
        return round(steps) * (2 if task.teachers else 1)

    def fit(self, task: Task) -> DetectorModel:
        network = super().fit(task)
        assert isinstance(network, NetworkModel)
        return DetectorModel(network, task.background, details=network.details)


class _CallNetwork(nn.Module):
    def __init__(self, bands: int, classes: int, channels: int, units: int) -> None:
        super().__init__()
        narrow = max(1, channels // 2)
        # Time is the last axis, along which a CPU's kernels work: training takes a third less.
        self.local = nn.Sequential(
            Convolution(2, narrow, (5, 5), (2, STEP)),
            Convolution(narrow, narrow, (3, 3), (2, 1)),
            Convolution(narrow, channels, (3, 3), (2, 1)),
            Convolution(channels, units, (-(-bands // 8), 1), is_padded=False),
        )
        self.along_time = nn.ModuleList(
            Convolution(units, units, (1, 3), dilation=(1, gap)) for gap in (2, 6, 18)
        )
        self.head, self.context = nn.Linear(units, classes), nn.Linear(units, classes, False)
        nn.init.constant_(self.head.bias, -3)  # calls are rare

    def forward(self, frames: Tensor) -> Tensor:
        x = self.local(frames.transpose(1, 2).contiguous().permute(0, 3, 1, 2))
        for layer in self.along_time:
            x = x + layer(x)
        # A syllable says little alone: what else is heard nearby speaks for or against its class.
        nearby = functional.avg_pool2d(x, (1, _POOLED), ceil_mode=True)
        nearby = functional.max_pool2d(nearby, (1, 2 * _CONTEXT + 1), 1, (0, _CONTEXT))
        own, nearby = (part.permute(0, 2, 3, 1).flatten(1, 2) for part in (x, nearby))
        places = torch.arange(own.shape[1], device=own.device) // _POOLED
        with torch.autocast(x.device.type, enabled=False):  # or many scores would be equal
            return self.head(own.float()) + self.context(nearby.float()).index_select(1, places)


@dataclass(frozen=True)
class DetectorModel(Model):
    network: NetworkModel
    background: int | None  # its place among the classes

    @property
    def system(self) -> Detector:
        assert isinstance(self.network.system, Detector)
        return self.network.system

    @property
    def features(self) -> CallSpectrum:
        return self.system.features

    def at_rate(self, rate: int) -> DetectorModel:
        """For audio of a higher rate than its own, which then need not be resampled."""
        if (features := self.features.at_rate(rate)) == self.features:
            return self
        system = replace(self.system, features=features)
        return replace(self, network=replace(self.network, system=system))

    @cached_property
    def module(self) -> nn.Module:
        return for_scoring(self.network.module)

    def __getstate__(self) -> dict[str, object]:
        return {name: part for name, part in vars(self).items() if name != "module"}

    def windows(self, seconds: float | None) -> Windows:
        """Of whole steps, which overlap by a margin on either side."""
        hop = self.features.framing.hop
        frames = max(4 * _MARGIN, STEP * round(seconds / hop / STEP)) if seconds else _WINDOW
        return Windows(frames * hop, (frames - 2 * _MARGIN) * hop)

    def quickly(self, is_wanted: bool = True) -> torch.autocast:
        """Within this, a CPU that has bfloat16 uses it. Probabilities are good to about 0.01."""
        device = self.network.device
        can = device.type == "cpu" and self.system.mixed_precision and has_bfloat16(device)
        return torch.autocast("cpu", torch.bfloat16, is_wanted and can)

    def activity_alike(self, levels: Tensor) -> Tensor:
        """Frames [clips, frames, bands] give probabilities [clips, steps, classes]."""
        floors = noise_floors(levels)
        frames = heard(levels - floors, floors)
        return self.module(frames).float().sigmoid() * ~is_flat(levels[:, ::STEP])

    @torch.no_grad()
    def activity(self, clips: Clips, is_quick: bool = False) -> Frames:
        """Each clip's probabilities [steps, classes]."""
        frames, device, parts = clips[self.features], self.network.device, []
        with self.quickly(is_quick):
            for length in np.unique(frames.lengths).tolist():
                alike = np.flatnonzero(frames.lengths == length)
                count = 1 if device.type == "cpu" else max(1, _GPU_FRAMES // length)
                for members in np.split(alike, range(count, len(alike), count)):
                    levels = frames.select(members).contiguous().values.to(device)
                    found = self.activity_alike(levels.view(len(members), length, -1))
                    steps = [found.shape[1]] * len(members)
                    parts.append((members, Frames.packed(found.flatten(0, 1), steps)))
        return Frames.merged(parts)

    def scores_of(self, highest: Tensor) -> Tensor:
        """From each class's highest probability [clips, classes]: the background has even odds."""
        labels = torch.arange(highest.shape[1], device=highest.device)
        return highest.logit(1e-6) * (
            labels != (-1 if self.background is None else self.background)
        )

    def score(self, clips: Clips) -> Tensor:
        activity = self.activity(clips).contiguous()
        lengths = upload(activity.lengths, activity.values.device)
        return self.scores_of(
            torch.segment_reduce(activity.values, "max", lengths=lengths, unsafe=True)
        )
