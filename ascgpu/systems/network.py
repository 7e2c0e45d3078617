"""Neural networks: one training loop, and a model that is its settings and its `state_dict`."""

import inspect
import math
from annotationlib import Format
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ascgpu.core.errors import UserError
from ascgpu.core.frames import Frames, places_within, upload
from ascgpu.core.plain import Packer, describe
from ascgpu.core.settings import Iterations, Positive, Share, number
from ascgpu.features.base import AnyFeature, Feature, Input
from ascgpu.features.logmel import FieldLogMel
from ascgpu.features.tiles import durations_of
from ascgpu.pipeline.clips import Clips
from ascgpu.report import charts
from ascgpu.report.details import Description, Section
from ascgpu.report.record import Record
from ascgpu.runtime.console import progress_bar
from ascgpu.runtime.devices import has_bfloat16
from ascgpu.systems.base import Details, Minibatch, Model, System, Task
from ascgpu.systems.batch_augmentation import with_masking, with_mixed_spectra, with_mixup
from ascgpu.systems.checkpoint import Checkpoint

_SHORTEST_CROP = 16  # frames
_FEWEST_STEPS = 100  # unless fewer are asked for. Batch norm's statistics take that long to settle
_WARM_UP = 0.15  # of the steps
_CURVE_POINTS = 100
_SCORED_VALUES = 1 << 19  # of crops, in one pass on a CPU


@dataclass(frozen=True, kw_only=True)
class Network(System):
    """Define `build`. Any other method may be replaced too; `train` shows where each is called."""

    features: AnyFeature = field(default_factory=FieldLogMel)
    # With neither, training takes `usual_epochs` but at most `usual_steps`.
    steps: Iterations | None = None
    epochs: Iterations | None = None
    batch: Iterations = 32
    crop_seconds: Positive = 2.5  # but at most half of the median clip
    learning_rate: Positive = 3e-3
    weight_decay: Annotated[float, number(0)] = 0.05
    mixup: Annotated[float, number(0)] = 0.3  # the parameter of its beta distribution
    spectrum_mixing: Share = 0.0  # of the crops, which get part of another's long-term spectrum
    band_mask: Share = 0.0  # the widest, as a share of the bands
    time_mask: Share = 0.0  # the longest, as a share of the crop
    mixed_precision: bool = True  # bfloat16, where the hardware has it
    half_weights: bool = False  # parameters are rounded to float16, and saved and scored so

    usual_steps: ClassVar[int] = 4500
    usual_epochs: ClassVar[int] = 100

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.features,)

    def build(self, width: int, classes: int) -> nn.Module:
        """A new module, from frames [crops, frames, width] to scores [crops, classes].

        If its `forward` has an argument `mask`, that is given the minibatch's.
        """
        raise UserError(f"{type(self).__name__} must define build(self, width, classes).")

    def crop(self, task: Task) -> int:
        """The frames in a crop."""
        usual = int(np.median(task.clips[self.features].lengths))
        most = max(usual // 2, min(usual, _SHORTEST_CROP))
        return max(1, min(most, round(self.crop_seconds * self._frame_rate(task))))

    def minibatches(self, task: Task) -> Iterator[Minibatch]:
        """Without end. For a checkpoint to hold, each depends only on torch's random numbers."""
        return task.minibatches(self.features, self.batch, self.crop(task))

    def augment(self, batch: Minibatch) -> Minibatch:
        if self.spectrum_mixing:
            batch = with_mixed_spectra(batch, self.spectrum_mixing)
        if self.mixup:
            batch = with_mixup(batch, self.mixup)
        if self.band_mask:
            batch = with_masking(batch, self.band_mask, axis=2)
        if self.time_mask:
            batch = with_masking(batch, self.time_mask, axis=1)
        return batch

    def loss(self, outputs: Tensor, batch: Minibatch) -> Tensor:
        if outputs.shape != batch.targets.shape:
            raise UserError(
                f"{type(self).__name__}'s module must turn [crops, frames, width] into "
                f"[crops, classes]: {[*batch.frames.shape]} gave {[*outputs.shape]}, "
                f"not {[*batch.targets.shape]}."
            )
        return nn.functional.cross_entropy(outputs.float(), batch.targets)

    def optimiser(self, module: nn.Module) -> Optimizer | Sequence[Optimizer]:
        """One, or several that share the parameters among them."""
        return torch.optim.AdamW(
            module.parameters(), self.learning_rate, weight_decay=self.weight_decay, fused=True
        )

    def schedule(self, progress: float) -> float:
        """The factor on each learning rate, as `progress` goes from 0 to 1."""
        return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))

    def steps_an_epoch(self, task: Task) -> float:
        """In which about as many frames are drawn as the clips have."""
        crops = np.maximum(task.clips[self.features].lengths / self.crop(task), 1)
        return float(crops.sum()) / self.batch

    def has_converged(self, losses: Tensor, steps_an_epoch: float) -> bool:
        """Whether to stop early, from each step's loss so far. To look is to wait for a GPU."""
        return False

    def fit(self, task: Task) -> Model:
        module, details = self.train(task)
        width, state = task.clips[self.features].width, self.stored(module)
        return NetworkModel(self, width, len(task.classes), self.crop(task), state, details=details)

    def train(self, task: Task) -> tuple[nn.Module, Details]:
        """The trained module, and what the results say of it."""
        device, epoch = task.device, self.steps_an_epoch(task)
        steps, batches = self._steps(task, epoch), self.minibatches(task)
        module, size = self._checked_module(task, next(batches))
        made = self.optimiser(module)
        optimisers = [made] if isinstance(made, Optimizer) else [*made]
        rates = [[group["lr"] for group in each.param_groups] for each in optimisers]
        losses = torch.zeros(steps, device=device)
        checkpoint = Checkpoint(self, task, module, optimisers, losses)
        in_bfloat16 = self.mixed_precision and has_bfloat16(device)
        takes_mask = _takes_mask(module)

        step = checkpoint.restore()
        module.train()
        with progress_bar(steps, "Training") as bar, _deterministic_convolutions():
            bar.unit = "step"
            bar.update(step)
            while step < steps and not self.has_converged(losses[:step], epoch):
                batch = self.augment(next(batches))
                with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
                    outputs = module(batch.frames, **({"mask": batch.mask} if takes_mask else {}))
                loss = self.loss(outputs, batch)
                loss.backward()
                factor = self.schedule((step + 0.5) / steps)
                for optimiser, own_rates in zip(optimisers, rates, strict=True):
                    for group, rate in zip(optimiser.param_groups, own_rates, strict=True):
                        group["lr"] = factor * rate
                    optimiser.step()
                    optimiser.zero_grad()
                losses[step] = loss.detach()
                step += 1
                bar.update()
                if checkpoint.is_due:
                    checkpoint.save(step)
        checkpoint.save(step)

        curve = losses[:step].cpu().numpy()
        if not np.isfinite(curve[-1]):
            raise UserError(
                f"The loss of {type(self).__name__} became {curve[-1]}. Lower its learning_rate, "
                "or set mixed_precision=false."
            )
        points = np.array_split(curve, min(step, _CURVE_POINTS))
        loss_curve = [round(float(some.mean()), 4) for some in points if np.isfinite(some).all()]
        return module.eval(), {"network": size | {"steps": step, "loss": loss_curve}}

    @staticmethod
    def description(record: Record) -> Description:
        trained = [fold.details["network"] for fold in record.folds if "network" in fold.details]
        if not trained:
            return Description()
        own = (record.final or {}).get("network", trained[0])
        line = (
            f"Network: {own['weights']:,} weights, {own['bytes']:,} bytes, and "
            f"{own['multiply_adds_a_second']:,} multiply-adds a second of sound."
        )
        curves = {f"{own['steps']:,} steps": [network["loss"] for network in trained]}
        figure = charts.panels("Training loss\na line for each fold, start to end", curves, 1)
        return Description(lines=[line], sections=[Section("Training", {"loss": figure})])

    def _frame_rate(self, task: Task) -> float:
        seconds = durations_of(task.clips.inputs)[:, 0]
        return float(np.median(task.clips[self.features].lengths / seconds))

    def _steps(self, task: Task, epoch: float) -> int:
        if self.epochs:
            return math.ceil(min(self.steps or math.inf, self.epochs * epoch))
        return self.steps or self.usual_length(task, epoch)

    def usual_length(self, task: Task, epoch: float) -> int:
        """The steps that it takes when neither they nor the epochs are set."""
        return min(self.usual_steps, max(_FEWEST_STEPS, math.ceil(self.usual_epochs * epoch)))

    def stored(self, module: nn.Module) -> dict[str, Any]:
        """Its `state_dict`, as it is saved. A tensor that has two names stays one."""
        state, copies = module.state_dict(keep_vars=True), {}
        for value in state.values():
            is_halved = self.half_weights and isinstance(value, nn.Parameter)
            if isinstance(value, Tensor):
                is_halved = is_halved and value.is_floating_point()
                copies[id(value)] = value.detach().half() if is_halved else value.detach()
        return {name: copies.get(id(value), value) for name, value in state.items()}

    def _checked_module(self, task: Task, batch: Minibatch) -> tuple[nn.Module, Details]:
        """A new module on the device, which its `state_dict` is known to restore; and its size."""
        arguments = task.clips[self.features].width, len(task.classes)
        module, twin = self.build(*arguments), self.build(*arguments)
        name = type(self).__name__
        if not isinstance(module, nn.Module):
            raise UserError(f"{name}.build must return a torch.nn.Module; got {module!r}.")
        if module is twin:
            raise UserError(f"{name}.build must return a new module, or folds would share one.")
        frames, mask = batch.frames[:2].cpu(), batch.mask[:2].cpu()
        with torch.no_grad():
            expected = forward(module.eval(), frames, mask)  # which also sizes a lazy module
            twin.load_state_dict(module.state_dict())
            found = forward(twin.eval(), frames, mask)
        if isinstance(found, Tensor) and not torch.allclose(found, expected, 1e-4, 1e-5, True):
            raise UserError(
                f"{name} cannot be saved: its module gives other scores once it is rebuilt from "
                "its state_dict. Keep layers in an nn.ModuleList and random tensors in buffers, "
                "and draw no random numbers in evaluation mode."
            )
        describe(self.stored(module), packer := Packer())
        size = {
            "weights": sum(parameter.numel() for parameter in module.parameters()),
            "bytes": sum(tensor.nbytes for tensor in packer.tensors.values()),
            "multiply_adds_a_second": round(
                _multiply_adds(twin, frames, mask)
                / self.frames_scored(mask)
                * self._frame_rate(task)
            ),
        }
        return module.to(task.device), size

    def frames_scored(self, mask: Tensor) -> int:
        """How many of a clip's frames one pass over these crops deals with."""
        return mask.numel()


def _takes_mask(module: nn.Module) -> bool:
    return (
        "mask" in inspect.signature(module.forward, annotation_format=Format.FORWARDREF).parameters
    )


def forward(module: nn.Module, frames: Tensor, mask: Tensor) -> Tensor:
    return module(frames, mask=mask) if _takes_mask(module) else module(frames)


@contextmanager
def _deterministic_convolutions() -> Iterator[None]:
    """So that a seed gives one result on a GPU too."""
    before, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = before


def _multiply_adds(module: nn.Module, frames: Tensor, mask: Tensor) -> int:
    """Of its convolutions and matrix products, on the CPU."""
    from torch.utils.flop_counter import FlopCounterMode

    def lstm(inputs: Any, weights: Any, recurrent: Any, *_: Any, **__: Any) -> int:
        return 2 * math.prod(inputs[:-1]) * (math.prod(weights) + math.prod(recurrent))

    def attention(queries: Any, keys: Any, values: Any, *_: Any, **__: Any) -> int:
        return 2 * math.prod(queries[:-1]) * keys[-2] * (keys[-1] + values[-1])

    aten = torch.ops.aten  # torch's counter knows only the CUDA forms of these two
    more = {
        aten.mkldnn_rnn_layer: lstm,
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
    }
    # Without gradients, a transformer would take a fused path that the counter cannot see into.
    with torch.enable_grad(), FlopCounterMode(display=False, custom_mapping=more) as counter:
        forward(module, frames, mask)
    return counter.get_total_flops() // 2


@dataclass(frozen=True)
class NetworkModel(Model):
    """A clip scores the mean of the fewest evenly spread crops that cover it."""

    system: Network
    width: int
    classes: int
    crop: int  # frames
    state: dict[str, Any]
    module: nn.Module = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        with torch.random.fork_rng([]):  # opening a model draws none of the caller's numbers
            module = self.system.build(self.width, self.classes)
        try:
            module.load_state_dict(self.state)
        except RuntimeError as error:
            raise UserError(
                f"{type(self.system).__name__}.build has changed since this model was trained. "
                f"Restore it, or train again. {error}"
            ) from error
        object.__setattr__(self, "module", module.to(self.device).eval().requires_grad_(False))

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the module, which pickle may not be able to store."""
        return type(self), tuple(getattr(self, f.name) for f in fields(self) if f.compare)

    @property
    def features(self) -> Feature:
        return self.system.features

    @property
    def device(self) -> torch.device:
        return next(value.device for value in self.state.values() if isinstance(value, Tensor))

    @torch.no_grad()
    def score(self, clips: Clips) -> Tensor:
        frames = clips[self.features]
        counts = -(-frames.lengths // self.crop)
        owners, places = places_within(counts)
        spare = np.maximum(frames.lengths - self.crop, 0)
        firsts = places * spare[owners] // np.maximum(counts - 1, 1)[owners]
        table = upload(np.stack([owners, firsts]), frames.values.device)
        values = _SCORED_VALUES * (1 if self.device.type == "cpu" else 16)
        scores = []
        for chosen, starts in table.split(max(1, values // (self.crop * self.width)), 1):
            crops, mask = frames.crops(chosen, starts, self.crop)
            outputs = forward(self.module, crops.to(self.device), mask.to(self.device))
            scores.append(outputs.float())
        return Frames.packed(torch.cat(scores), counts).means()

    def score_alike(self, frames: Tensor) -> Tensor:
        """`score` for [clips, frames, width] on the CPU, in a form that can be exported."""
        clips, length, _ = frames.shape
        count = (length + self.crop - 1) // self.crop
        spare = torch.full((), length - self.crop).clamp(min=0)
        gaps = torch.full((), count - 1).clamp(min=1)
        times = (torch.arange(count) * spare // gaps)[:, None] + torch.arange(self.crop)
        crops = frames.index_select(1, (times % torch.full((), length)).flatten())
        mask = (times < length).repeat(clips, 1)
        scores = forward(self.module, crops.reshape(-1, self.crop, self.width), mask)
        return scores.reshape(clips, count, self.classes).mean(1)
