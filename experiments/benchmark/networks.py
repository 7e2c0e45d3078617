"""Training `cnn`, against the same network and steps in the usual loop."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torchaudio
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler

import ascgpu
from ascgpu.evaluation.preparation import prepare, task_and_split
from ascgpu.runtime import session
from ascgpu.runtime.devices import has_bfloat16
from ascgpu.runtime.options import Runtime
from ascgpu.systems import Cnn
from ascgpu.systems.base import Minibatch, Task
from experiments.benchmark.inputs import RATE, Inputs, sound
from experiments.benchmark.timing import Row, best_time, each_peer

_CLASSES, _SECONDS, _HOP = 10, 10, 882


class _Crops(Dataset):
    def __init__(self, clips: list[Tensor], size: int, transform: Callable[[Tensor], Tensor]):
        self.clips, self.size, self.transform = clips, size, transform

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        first = int(torch.randint(len(self.clips[index]) - self.size + 1, ()))
        return self.transform(self.clips[index][first : first + self.size]), index % _CLASSES


def _log_mels(device: torch.device) -> Callable[[Tensor], Tensor]:
    mel = torchaudio.transforms.MelSpectrogram(
        RATE, 2048, 2 * _HOP, _HOP, n_mels=60, norm="slaney", mel_scale="slaney"
    ).to(device)
    return lambda samples: (mel(samples) + 1e-8).log().transpose(-1, -2).contiguous()


def _usual_loop(
    system: Cnn,
    crops: _Crops,
    to_frames: Callable[[Tensor], Tensor],
    device: torch.device,
    workers: int,
) -> None:
    """With our module, augmentation, optimisers and precision."""
    module = system.build(60, _CLASSES).to(device)
    optimisers = system.optimiser(module)
    sampler = RandomSampler(crops, True, (system.steps or 0) * system.batch)
    pinned = device.type == "cuda"
    for x, labels in DataLoader(
        crops, system.batch, sampler=sampler, num_workers=workers, pin_memory=pinned
    ):
        frames = to_frames(x.to(device, non_blocking=True))
        targets = torch.nn.functional.one_hot(labels.to(device, non_blocking=True), _CLASSES)
        batch = system.augment(Minibatch(frames, torch.ones(()), targets.float()))
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            outputs = module(batch.frames)
        system.loss(outputs, batch).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()


def _task(clips: list[np.ndarray], system: Cnn) -> Task:
    numbers = np.arange(len(clips))
    data = ascgpu.read(clips, numbers % _CLASSES, groups=numbers, rate=RATE)
    return task_and_split(*prepare(data, system), seed=0)[0]


def network(inputs: Inputs) -> Iterator[Row]:
    """All audio is in memory. Ours crops the log-mels that it computes once for a whole run."""
    device, system = inputs.device, Cnn(steps=inputs.scaled(100, 2))
    clips = [sound(_SECONDS, seed, 1)[:, 0] for seed in range(inputs.scaled(100, 2 * _CLASSES))]
    with session.started(Runtime(device=str(device), cache_dir=str(inputs.scratch))):
        task = _task(clips, system)
        crop = system.crop(task)
        ours = best_time(lambda: system.fit(task), 3 * inputs.scale)
    samples, on_host = [*map(torch.from_numpy, clips)], _log_mels(torch.device("cpu"))

    def usual(crops: _Crops, to_frames: Callable[[Tensor], Tensor], workers: int = 0) -> float:
        work = partial(_usual_loop, system, crops, to_frames, device, workers)
        return best_time(work, 3 * inputs.scale)

    def same(values: Tensor) -> Tensor:
        return values

    size = (crop - 1) * _HOP
    by_crop, by_batch = _Crops(samples, size, on_host), _Crops(samples, size, same)
    peers = {
        "DataLoader, torchaudio on each crop": partial(usual, by_crop, same),
        "DataLoader, torchaudio on each batch": partial(usual, by_batch, _log_mels(device)),
    }
    if (workers := min(8, inputs.cores)) > 1:
        peers["DataLoader with workers, torchaudio"] = partial(usual, by_crop, same, workers)
    case = f"{system.steps} steps of {system.batch} crops of {crop} frames"
    yield Row("Training cnn", case, ours, each_peer(peers))
    stored = partial(usual, _Crops([*map(on_host, samples)], crop, same), same)
    yield Row(
        "Training cnn", "the same", ours, each_peer({"DataLoader of stored log-mels": stored})
    )
